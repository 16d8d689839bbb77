"""The CPU: its lowerings, the passes over their steps, and its packed weights."""

from graphexec.cpu.device import Cpu

__all__ = ["Cpu"]
