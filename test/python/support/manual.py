"""The pages of the manual, the README first, and a way to run their samples."""

import ast

from support.checkout import CHECKOUT

PAGES = [
    *(CHECKOUT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")),
    *sorted(CHECKOUT.glob("docs/*.md")),
]
TUTORIALS = [page for page in PAGES if page.name.startswith("tutorial-")]


def check_comment(line, names):
    """A comment on a line may state its results: shapes as tuples, and values as lists."""
    code, _, comment = line.partition("  # ")
    if not comment.startswith(("(", "[")):
        return
    results = eval(f"[{code.partition(' = ')[0]}]", names)
    for result, stated in zip(results, ast.literal_eval(f"[{comment}]"), strict=True):
        assert (result.shape if isinstance(stated, tuple) else result.tolist()) == stated, line


def run_sample(sample, names, only_imports=False):
    for statement in ast.parse(sample).body:
        if not only_imports or isinstance(statement, ast.Import | ast.ImportFrom):
            exec(ast.unparse(statement), names)
            check_comment(sample.splitlines()[statement.lineno - 1], names)
