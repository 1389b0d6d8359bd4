"""The pages of the manual, the README first."""

from support.checkout import CHECKOUT

PAGES = [
    *(CHECKOUT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")),
    *sorted(CHECKOUT.glob("docs/*.md")),
]
