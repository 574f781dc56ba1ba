"""From molecule.ecp to tables, and from tables to the settings that save them with a run."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from qmc_mpi.config.fields import is_path
from qmc_mpi.config.settings import MoleculeSettings, SavedTable
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.nwchem import format_pseudopotential, parse_pseudopotential
from qmc_mpi.molecule.pseudopotential import Pseudopotential, is_qmcpacks
from qmc_mpi.molecule.qmcpack import parse_qmcpack
from qmc_mpi.text_files import read_text


def with_pseudopotentials(
    molecule: Molecule, given: MoleculeSettings, brought: tuple[Pseudopotential, ...]
) -> Molecule:
    """`brought` came with the geometry, and hold unless molecule.ecp is set."""
    elements = dict.fromkeys(molecule.symbols)
    tables = brought
    if given.ecp is not None:
        sources = dict.fromkeys(elements, given.ecp) if isinstance(given.ecp, str) else given.ecp
        tables = tuple(
            _table(x, sources[x], (given.ecp_tables or {}).get(x)) for x in elements if x in sources
        )
    elif not brought:
        return molecule
    kinds = {False: "", True: "a pseudo-Hamiltonian "}
    by_element = {
        x.symbol: f"{x.source}, {kinds[x.is_pseudo_hamiltonian]}for {x.core} core electrons" for x in tables
    }
    note = "; ".join(f"{x}: {by_element.get(x, 'none')}" for x in elements)
    notes = [f"Pseudopotentials: {note}.", *(WARNING + table.caution for table in tables if table.caution)]
    return replace(molecule, pseudopotentials=tables, notes=(*molecule.notes, *notes))


def saved_tables(molecule: Molecule) -> dict[str, Any]:
    """Values for molecule.ecp and molecule.ecp_tables."""
    sources = {table.symbol: table.source for table in molecule.pseudopotentials}
    if not sources:
        return {}
    is_uniform = len(set(map(sources.get, molecule.symbols))) == 1
    return {
        "ecp": sources[molecule.symbols[0]] if is_uniform else sources,
        "ecp_tables": {
            table.symbol: SavedTable(source=table.source, table=format_pseudopotential(table))
            for table in molecule.pseudopotentials
        },
    }


def each_source(change: Callable[[Any], Any], value: Any) -> Any:
    """Of molecule.ecp or pretrain.basis, which are one source or one for each element."""
    return {key: change(each) for key, each in value.items()} if isinstance(value, dict) else change(value)


def located(source: Any, folder: Path = Path()) -> Any:
    """The full path, if it names a file."""
    if isinstance(source, str) and os.path.isfile(path := folder / os.path.expanduser(source)):
        return os.path.realpath(path)
    return source


def _table(symbol: str, source: str, saved: SavedTable | None) -> Pseudopotential:
    if saved and saved.source == source:
        found = parse_pseudopotential(saved.table, symbol, source)
    elif is_path(source := located(source)):
        parse = parse_qmcpack if is_qmcpacks(source) else parse_pseudopotential
        found = parse(read_text(Path(source)), symbol, source)
    else:
        found = _named(source, symbol)
    if found is None:
        kind = "" if is_path(source) else ", or is neither a file nor one of PySCF's names, such as ccecp"
        raise InputError(
            f"molecule.ecp: {source[-120:]!r} has no table for {symbol}{kind}. Give it by element, as in "
            "'molecule.ecp={O: ccecp, I: def2-svp}'; an element that is left out keeps all its electrons."
        )
    return found


def _named(name: str, symbol: str) -> Pseudopotential | None:
    try:
        from qmc_mpi.molecule.pyscf_bridge import named_pseudopotential
    except ImportError:
        raise InputError(
            f"molecule.ecp={name} needs PySCF. Install it, or give the table as a file."
        ) from None
    return named_pseudopotential(name, symbol)
