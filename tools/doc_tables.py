"""Rewrites the generated tables of a docs page, each of which lies between <!-- NAME --> and <!-- end -->."""

import re

from tokenroof.base.files import replacing


def rewrite_tables(page, tables):
    """`tables` has the rows of each, header first, by its name."""
    text = page.read_text(encoding="utf-8")
    for name, (header, *rows) in tables.items():
        table = "".join(
            f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows)
        )
        text, count = re.subn(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{table}\g<2>", text)
        assert count == 1, f"{page.name} needs one <!-- {name} --> block"
    write(page, text)


def write(path, text):
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
