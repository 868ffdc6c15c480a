"""Atom selections in mdtraj's language, from users who are not trusted."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import mdtraj
import numpy as np
from mdtraj.core.selection import parse_selection

from tsdar.errors import InputError
from tsdar_worker.prepared import Topology

# A pattern is matched against short names, so only repeated groups and many choices in a row make it slow.
_SLOW_PATTERN = re.compile(r"[{]|\)[*+?]|(?:[(*+?][^(*+?]*){5}")
_LONGEST_PATTERN = 80
_LONGEST_NAME = 16


class Selector:
    """Evaluates selections on the whole system, so that `index` and `resid` are the user's own."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    def rows(self, selection: str) -> np.ndarray:
        """The selected atoms, as sorted indices into the solute."""
        try:
            with _room_to_nest():
                parsed = parse_selection(selection)
            _refuse_slow_parts(parsed.astnode, selection)
            chosen = [atom.index for atom in self._atoms if parsed.expr(atom)]
        except InputError:
            raise
        except RecursionError:
            raise InputError(f"The selection {selection!r} nests too deeply. Use fewer brackets.") from None
        except (ValueError, TypeError, SyntaxError, re.error) as error:
            raise InputError(
                f"The selection {selection!r} cannot be read ({str(error).splitlines()[0][:100]}). Write it "
                'in mdtraj\'s language, like "name CA and resSeq 5 to 20", and quote names such as "C1\'".'
            ) from None
        if not chosen:
            raise InputError(
                f"The selection {selection!r} is empty: it matches no atom. Note that resid counts residues "
                "from 0 while resSeq is the number in the file, that chainid counts chains from 0, and that "
                "backbone means a protein's."
            )
        outside = np.setdiff1d(chosen, self._topology.solute)
        if len(outside):
            raise InputError(
                f"The selection {selection!r} includes {len(outside)} solvent atoms, such as "
                f"{self._atoms[outside[0]]}, but only the solute can be used, which is what every frame "
                'stores. Narrow it, for example with "and not water" or "and protein".'
            )
        return np.searchsorted(self._topology.solute, chosen)

    @cached_property
    def _atoms(self) -> list[mdtraj.core.topology.Atom]:
        converted = mdtraj.Topology()
        chains = [converted.add_chain(name) for name in self._topology.chains]
        residues = [
            converted.add_residue(
                name[:_LONGEST_NAME],
                chains[chain],
                resSeq=int(number) if re.fullmatch(r"-?\d{1,9}", number.strip()) else None,
                segment_id=self._topology.chains[chain][:_LONGEST_NAME],
            )
            for chain, name, number, _ in self._topology.residues
        ]
        return [
            converted.add_atom(
                name[:_LONGEST_NAME], mdtraj.element.get_by_symbol(symbol or "VS"), residues[at]
            )
            for at, name, symbol in self._topology.atoms
        ]


@contextmanager
def _room_to_nest() -> Iterator[None]:
    """mdtraj's parser recurses so much that Python's usual limit stops it at three levels of brackets."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, 3000))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def _refuse_slow_parts(expression: ast.AST, selection: str) -> None:
    for node in ast.walk(expression):
        if isinstance(node, ast.Attribute) and node.attr == "n_bonds":  # mdtraj scans all bonds for each atom
            raise InputError(f"The selection {selection!r} uses n_bonds. Select by name or element instead.")
        if isinstance(node, ast.Call):  # the language's only call is re.match(pattern, name)
            pattern = node.args[0].value if node.args and isinstance(node.args[0], ast.Constant) else None
            if (
                not isinstance(pattern, str)
                or len(pattern) > _LONGEST_PATTERN
                or _SLOW_PATTERN.search(pattern)
            ):
                raise InputError(
                    f"The regular expression in {selection!r} could take too long. Keep it within "
                    f"{_LONGEST_PATTERN} characters and four of ( * + ?, with no braces and no repeated "
                    'group; or list the names, like "name CA CB".'
                )
