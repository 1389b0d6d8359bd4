"""The tests put torch.jit's public names back, which would hide their use in the package."""

import ast

from support.checkout import CHECKOUT
from support.torchscript import PRIVATE_SINCE_2_16


def test_the_package_takes_torchscript_from_its_own_module():
    removed = {f"torch.jit.{name}" for name in PRIVATE_SINCE_2_16}
    files = [file for top in ("python", "models") for file in (CHECKOUT / top).rglob("*.py")]
    uses = [
        f"{file}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node) in removed
    ]
    assert files
    assert uses == [], "use sceneops.jit, since torch 2.16 lacks these names"
