"""The command's arguments and help."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from graphexec import __version__
from graphexec.cli.launch import launch
from graphexec.plan.device import Precision

_EXIT_CODES = """exit codes: 0 success; 1 results differ; 2 bad arguments or inputs; 3 a model that is invalid or
unsupported; 4 trouble with a file, a device, memory or a peer"""
_ENGINE = "onnxruntime, openvino, or settings of graphexec such as precision=fast, device=opencl, isa=avx2, threads=1"


def build_parser(only_launch: bool = False) -> argparse.ArgumentParser:
    """The other commands import NumPy and the runtime, which a launched program should not wait for."""
    parser = argparse.ArgumentParser("graphexec", description="Run and examine ONNX models.", epilog=_EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"graphexec {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    if not only_launch:
        _add_commands(subparsers)
    launcher = subparsers.add_parser("launch", help=launch.__doc__, description=launch.__doc__)
    launcher.set_defaults(command=launch)
    launcher.add_argument("program", nargs=argparse.REMAINDER, metavar="COMMAND...", help="and its arguments")
    launcher.add_argument("--skip-padding", action="store_true", help="encoders compute only their real tokens")
    _add_settings(launcher)
    return parser


def _add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    from graphexec.cli import commands
    from graphexec.cli.generate import generate

    def add(command: Callable[..., int], takes_model: bool = True) -> Callable[..., Any]:
        text = command.__doc__
        subparser = subparsers.add_parser(command.__name__, help=text, description=text, epilog=_EXIT_CODES)
        subparser.set_defaults(command=command)
        subparser.add_argument("--json", action="store_true", help="print JSON in place of tables")
        if takes_model:
            _add_model(subparser)
        return subparser.add_argument

    option = add(commands.run)
    option("-o", "--output", type=Path, metavar="FILE", help="write the outputs here, as .npz, .npy or .json")
    option("--fetch", action="append", metavar="NAME", help="give this value of the model, not its outputs; repeatable")
    option("--batch-size", type=_at_least(1), metavar="ROWS", help="default: chosen when the rows are independent")

    option = add(commands.inspect)
    option("--steps", action="store_true", help="list every step in order, where alike ones would be counted")
    option("--html", type=Path, metavar="FILE.html", help="write a page with the graphs and the arena")

    option = add(commands.profile)
    option("--seconds", type=float, default=1.0, help="how long to run for (default: 1)")
    option(
        "--top", type=_at_least(1), default=15, metavar="ROWS", help="how many steps and nodes to show (default: 15)"
    )
    option("--trace", type=Path, metavar="FILE.json", help="write a trace that Perfetto opens")

    option = add(commands.bench)
    option("--against", action="append", default=[], metavar="ENGINE", help=f"{_ENGINE}; repeatable")
    option("--seconds", type=float, default=2.0, help="how long to time each engine for (default: 2)")

    option = add(commands.compare)
    option("reference", nargs="?", type=Path, metavar="REFERENCE", help="another model, such as MODEL's float original")
    option("--against", metavar="ENGINE", help=f"{_ENGINE} (default: onnxruntime, or graphexec for a REFERENCE)")
    option("--tolerance", type=float, default=1e-4, help="the relative L2 distance that still agrees (default: 1e-4)")

    add(commands.devices, takes_model=False)

    writer = subparsers.add_parser("generate", help=generate.__doc__, description=generate.__doc__, epilog=_EXIT_CODES)
    writer.set_defaults(command=generate)
    _add_generation(writer)


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an ONNX file, or a folder that holds one")
    option = parser.add_argument_group("inputs", "Without --input, they are seeded random numbers.").add_argument
    several: dict[str, Any] = {"action": "append", "default": []}
    sources = "a .npz, .npy or .json file, JSON itself, or - for JSON on standard input; repeatable"
    option("-i", "--input", metavar="[NAME=]SOURCE", help=sources, **several)
    option("--shape", metavar="NAME=SIZES", help="of a random input (x=1x3x224x224), or a size (batch=8)", **several)
    option("--seed", type=_at_least(0), default=0, help="for random inputs (default: 0)")
    _add_settings(parser)


def _add_generation(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("folder", type=Path, metavar="FOLDER", help="a decoder and its tokenizer, from optimum or onnxruntime-genai")
    option("--file", metavar="MODEL", help="the ONNX file within FOLDER, where there are several")
    option("--json", action="store_true", help="print the text, the tokens and the times as JSON, at the end")
    option("-p", "--prompt", required=True, metavar="TEXT", help="or - for standard input")
    option("--system", metavar="TEXT", help="a system message to put before the prompt")
    option("--no-chat", dest="chat", action="store_false", help="continue the prompt, without the chat template")
    option = parser.add_argument_group("decoding").add_argument
    option("-n", "--max-tokens", type=_at_least(0), default=256, metavar="N", help="default: 256")
    option("--stop", action="append", default=[], metavar="TOKEN", help="end at this token too; repeatable")
    option("--temperature", type=float, default=0, help="default: 0, which takes the likeliest token")
    option("--top-k", type=_at_least(1), metavar="K", help="draw from the K likeliest tokens")
    option("--top-p", type=float, default=1, metavar="P", help="draw from the likeliest tokens with a mass of P")
    option("--seed", type=_at_least(0), help="for the draws (default: a new one)")
    option("--no-lookup", dest="lookup", action="store_false", help="do not guess tokens from the earlier text")
    _add_settings(parser)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group("settings").add_argument
    option("--device", default="cpu", help="cpu (default), opencl or opencl:N")
    option("--precision", default="float32", choices=get_args(Precision), help="default: float32")
    option("--cache", metavar="FOLDER", help="keeps plans and packed weights for later runs (default: GRAPHEXEC_CACHE)")
    option("--threads", type=_at_least(1), help="default: the physical cores that this process may use")


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of {least} or more, got {text!r}")
        return int(text)

    return whole_number
