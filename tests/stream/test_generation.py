"""Text from a folder, through Python and the command."""

import json

import numpy as np
import onnx
import pytest

import graphexec as gx
from graphexec import generation
from graphexec.cli import main
from graphexec.generation.lookup import History
from tests.stream.decoders import VOCABULARY, decoder, empty_caches, feeds

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

TEMPLATE = """{% for message in messages %}
{% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
{% generation %}{{ bos_token + message.role + ':' + message.content }}{% endgeneration %}
{% endfor %}{{ '>' if add_generation_prompt }}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder")
    onnx.save(decoder("GroupQueryAttention"), path / "model.onnx")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "config.json").write_text(json.dumps({"max_position_embeddings": VOCABULARY}))
    (path / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": TEMPLATE, "bos_token": {"content": "<s>"}})
    )
    return path


@pytest.fixture(scope="module")
def model(folder):
    return generation.load(folder)


def finished(completion):
    completion.text()
    return completion


def test_greedy_tokens_are_those_of_whole_runs(model):
    completion = finished(model.generate("Hello", max_tokens=20))
    assert model.tokenizer.decode(completion.prompt_tokens, skip_special_tokens=False) == "<s>user:Hello>"
    ids = np.int64([completion.prompt_tokens + completion.tokens])
    logits = gx.load(decoder("Concat")).run(feeds(ids, 0, ids.size) | empty_caches(1))["logits"]
    assert completion.tokens == list(logits[0, -21:-1].argmax(1))
    assert completion.finish == "length"
    assert model.tokenizer.decode(completion.tokens).startswith(completion.text())


@pytest.mark.parametrize("last_only", [False, True])
def test_lookup_saves_steps_and_changes_no_logit(last_only):
    ending = "back = Neg(one) row = Gather<axis=1>(x2, back) logits = MatMul(row, head)"
    model = gx.load(decoder("Attention", ending=ending) if last_only else decoder("Attention"))
    prompt, answer = list(range(30)), [*range(5, 25), 99, *range(10, 14), 7, 7]
    rows, steps = {False: [], True: []}, {}
    for lookup, seen in rows.items():
        loop, steps[lookup] = generation.Decoder(model), set()

        def choose(logits, loop=loop, seen=seen, lookup=lookup):
            seen.append(logits)
            steps[lookup].add(logits.base.ctypes.data)
            return answer[len(seen) - 1]

        assert list(loop.tokens(prompt, choose, len(answer), lookup)) == answer
    np.testing.assert_allclose(rows[True], rows[False], atol=2e-4)
    assert len(steps[True]) == len(answer) if last_only else len(steps[True]) < len(steps[False]) - 10


def test_a_decoder_that_is_stopped_within_a_draft_keeps_none_of_the_rest():
    model = gx.load(decoder("Attention"))

    def logits_after_stopping(lookup):
        loop, answer = generation.Decoder(model), iter(range(5, 25))
        assert 12 in loop.tokens(list(range(30)), lambda logits: next(answer), 20, lookup)
        return loop.step([12])

    np.testing.assert_allclose(logits_after_stopping(True), logits_after_stopping(False), atol=2e-4)


def test_caches_of_a_fixed_length_are_not_cut_back():
    growing, fixed = decoder("GroupQueryAttention"), decoder("GroupQueryAttention")
    for cache in [*fixed.graph.input[3:], *fixed.graph.output[1:]]:
        _, _, tokens, features = cache.type.tensor_type.shape.dim
        tokens.dim_value, features.dim_value = 64, 16
    prompt = [*range(20), 5, 6, 7]
    loops = [generation.Decoder(gx.load(model)) for model in (growing, fixed)]
    expected, found = (list(loop.tokens(prompt, generation.Sampler(), 6)) for loop in loops)
    assert found == expected
    assert [loop.stream.can_truncate for loop in loops] == [True, False]


def test_drafts_grow_with_the_match():
    history = History([*range(20), 50, 4, 5])
    drafts = []
    for token in range(6, 14):
        drafts.append(len(history.draft(7)))
        history.append(token)
    assert drafts == [0, 2, 3, 4, 5, 6, 7, 7]
    assert history.draft(2) == [14, 15]


def test_a_seed_repeats_a_text(model):
    first, again, other = (model.generate("a", temperature=9, seed=seed, max_tokens=12).text() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"temperature": 1}, [0.1, 0.4, 0, 0.2, 0.3]),
        ({"temperature": 0.5}, np.array([1, 16, 0, 4, 9]) / 30),
        ({"temperature": 1, "top_k": 2}, np.array([0, 4, 0, 0, 3]) / 7),
        ({"temperature": 1, "top_p": 0.8}, np.array([0, 4, 0, 2, 3]) / 9),
    ],
)
def test_sampling(options, shares):
    choose, logits = generation.Sampler(seed=0, **options), np.float32([0, np.log(4), -np.inf, np.log(2), np.log(3)])
    counts = np.bincount([choose(logits) for _ in range(2000)], minlength=5)
    np.testing.assert_allclose(counts / 2000, shares, rtol=0.3, atol=0)


def test_stop_tokens_and_the_context(model):
    tokens = finished(model.generate("Hello", max_tokens=9)).tokens
    stopped = finished(model.generate("Hello", stop=[tokens[5]]))
    assert (stopped.finish, stopped.tokens) == ("stop", tokens[: tokens.index(tokens[5]) + 1])
    assert len(finished(model.generate("x" * 255, chat=False)).tokens) == 6


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("x" * 300, {}, "the model takes 260"),
        ("", {"chat": False}, "no tokens"),
        ("\udcff", {}, "not valid text"),
        ("a", {"temperature": -1}, "temperature"),
        ("a", {"stop": ["ab"]}, "2 of the model's tokens"),
        ([{"role": "tool", "content": "a"}], {}, "no tools"),
    ],
)
def test_bad_requests(model, prompt, options, message):
    with pytest.raises(ValueError, match=message):
        model.generate(prompt, **options)


def test_a_template_cannot_leave_its_sandbox():
    with pytest.raises(gx.Error, match="unsafe"):
        generation.chat.render("{{ messages.__class__.__mro__[0] }}", [], {})


def test_the_command(folder, model, capsys):
    words = ["generate", str(folder), "--prompt", "Hello", "-n", "120", "--temperature", "99", "--seed", "0"]
    assert main([*words, "--json"]) == 0
    text = json.loads(capsys.readouterr().out)["text"]
    assert text == model.generate("Hello", max_tokens=120, temperature=99, seed=0).text()
    assert main(words) == 0
    out, err = capsys.readouterr()
    controls = set(map(chr, range(32))) - set("\n\t")
    assert controls & set(text) and not controls & set(out)
    assert "tokens/s" in err
    assert main(["generate", str(folder.parent), "--prompt", "Hello"]) == 4
    assert "has no tokenizer.json" in capsys.readouterr().err
