"""Rewrites the operator tables that a lite-interpreter file holds beside its source text.

The pickle is edited as a list of instructions and never run. Each function in it has a table
("operators", ((name, overload, argument count), ...)).
"""

import pickle
import pickletools
import struct
from dataclasses import dataclass

from .operators import REPLACEMENTS


@dataclass
class _Instruction:
    name: str
    content: bytes
    text: str | None
    """The string that it pushes, spelled out or from the memo."""


def rewrite_bytecode(bytecode: bytes) -> bytes:
    """Returns the pickle with sceneops' operators in its tables, or raises `ValueError`."""
    instructions = _disassemble(bytecode)
    # Torch spells a string once and then refers to it, so an operator and a constant may share
    # one spelling. Spelling out every use lets them differ.
    steps = [step for step in instructions if not step.name.endswith("BINPUT")]
    for index, step in enumerate(steps):
        if step.text in REPLACEMENTS:
            is_operator = _starts_table_row(steps[index : index + 4])
            step.content = _push_string(REPLACEMENTS[step.text] if is_operator else step.text)
    return b"".join(step.content for step in instructions)


def _disassemble(bytecode: bytes) -> list[_Instruction]:
    decoded = list(pickletools.genops(bytecode))
    ends = [start for _, _, start in decoded[1:]] + [len(bytecode)]
    instructions: list[_Instruction] = []
    memo: dict[object, str | None] = {}
    for (opcode, argument, start), end in zip(decoded, ends, strict=True):
        text = None
        if opcode.name == "BINUNICODE":
            text = argument
        elif opcode.name.endswith("BINGET"):
            text = memo.get(argument)
        elif opcode.name.endswith("BINPUT") and instructions:
            memo[argument] = instructions[-1].text
        instructions.append(_Instruction(opcode.name, bytecode[start:end], text))
    return instructions


def _starts_table_row(steps: list[_Instruction]) -> bool:
    """Returns whether the instructions build a row of an operator table.

    A row is a name, an empty overload name, an argument count (absent in old files) and a tuple.
    """
    ending = [step.name for step in steps[2:]]
    return (ending == ["BININT1", "TUPLE3"] or ending[:1] == ["TUPLE2"]) and steps[1].text == ""


def _push_string(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(text)) + text.encode()
