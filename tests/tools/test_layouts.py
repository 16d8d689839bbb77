"""The build reads each argument struct rightly, or refuses it."""

import pytest

layouts = pytest.importorskip("tools.codegen.layouts", exc_type=ImportError)  # it needs Cython


def structs_of(folder, *fields):
    (folder / "family").mkdir()
    (folder / "family/shared.pxd").write_text("cdef struct Pair:\n    double low, high\n")
    body = "".join(f"    {field}\n" for field in fields)
    (folder / "family/own.pyx").write_text(f'cdef struct Own:\n{body}\nKERNELS = {{"Own": <size_t>prepare}}\n')
    return layouts.Structs(folder)


def test_fields_are_placed_however_they_are_spelt(tmp_path):
    structs = structs_of(
        tmp_path, "Int rows, columns", "", "# a remark", "Pair bounds", "const float *x", "Pair* pairs"
    )
    words = {name: field.word for name, field in structs.layouts["Own"].fields.items()}
    assert words == {"rows": 0, "columns": 1, "bounds": 2, "x": 4, "pairs": 5}
    assert "_6family_3own_Own, x) == 32" in structs.assertions("family.own")
    assert "pairs: Sequence[Pair] = ()" in structs.classes()


@pytest.mark.parametrize("field", ["Int shape[4]", "Int[4] shape", "float shape", "bint shape"])
def test_a_field_that_is_not_a_word_is_refused(tmp_path, field):
    with pytest.raises(ValueError, match=r"Own\.shape"):
        structs_of(tmp_path, field, "Int rows")
