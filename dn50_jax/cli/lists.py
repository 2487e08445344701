"""Options that take several values in a row, as in `--sigma 15 25 50`."""

import itertools
from typing import Any

from typer.core import TyperOption

from dn50_jax.cli.options import Command


class CommandWithLists(Command):
    """Lets a repeatable option take every word up to the next option.

    That holds only after the first positional argument. Before it an option takes one word, since
    the next word may be that argument.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = [p for p in self.params if isinstance(p, TyperOption) and not p.is_flag]
        repeats = {name: option.multiple for option in valued for name in option.opts}
        words, spelt_out = iter(args), []
        has_argument, listing = False, None
        for word in words:
            if word == "--":
                spelt_out += [word, *words]
            elif word.startswith("-"):
                name = word.partition("=")[0]
                listing = name if has_argument and repeats.get(name) else None
                spelt_out += [word, *itertools.islice(words, int(word in repeats))]
            elif listing:
                spelt_out += [listing, word]
            else:
                has_argument = True
                spelt_out.append(word)
        return super().parse_args(ctx, spelt_out)
