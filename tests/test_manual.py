"""The examples and the manual's commands run, at a tiny size, and the manual's links lead somewhere."""

import json
import re
import shlex
import shutil

import pytest
from processes import ROOT, python, qmc, result

from qmc_mpi.config.loading import load

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = {
    "sampler": {"walkers": 8, "moves": 1, "burn_in": 1},
    "pretrain": {"steps": 0},
    "train": {"steps": 2},
    "evaluate": {"steps": 2},
}
TINY_NETWORK = {"ansatz": {"layers": 1, "width": 4, "determinants": 1}}


def as_overrides(sections):
    return [f"{name}={json.dumps(keys)}" for name, keys in sections.items()]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def clone(tmp_path):
    """Its examples are tiny."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for path in tmp_path.glob("examples/*.yaml"):
        molecule = "".join(re.findall("^(?:molecule|scan):.*\n", path.read_text(), re.MULTILINE))
        path.write_text(
            molecule + "".join(f"{x}: {json.dumps(y)}\n" for x, y in (TINY | TINY_NETWORK).items())
        )
    return tmp_path


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.*")), ids=lambda path: path.name)
def test_every_example_runs(path, clone):
    if path.name == "from_python.py":
        assert python(clone / "examples" / path.name, ranks=2, cwd=clone).stdout.count("psi =") == 9
    elif path.name == "hookes_atom.py":
        assert "distance: " in python(clone / "examples" / path.name, cwd=clone).stdout
    elif path.suffix == ".py":
        network = TINY_NETWORK if path.stem == "own_optimizer" else {}
        python(path, "run", ROOT / "examples/h2.yaml", *as_overrides(TINY | network), cwd=clone)
    elif path.stem.endswith("-scan"):
        qmc("scan", path, *as_overrides(TINY | TINY_NETWORK), "scan={lengths: 1.2}", "-o", "runs", cwd=clone)
    else:
        # Hartree-Fock checks its assumed multiplicity, which takes over a minute in the default basis.
        more = ["pretrain.basis=sto-3g"] * (path.stem == "benzene")
        more += ["molecule.frame=0"] * path.stem.endswith("-path")
        qmc("run", path, *as_overrides(TINY | TINY_NETWORK), *more, cwd=clone)
    (directory,) = clone.glob("runs/*/")
    assert result(directory)["samples"] == 16


def test_the_first_calculation_runs_as_it_is_written(clone):
    lines = [line for block in blocks("docs/first-calculation.md", "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if "qmc-mpi" in line]
    assert len(commands) >= 5
    small = TINY_NETWORK | {
        "sampler": TINY["sampler"],
        "pretrain": {"steps": 0},
        "optimizer": {"name": "adam"},
    }
    for words in commands:
        arguments = [re.sub(r"(?<=\.steps=)\d+", "3", word) for word in words[words.index("qmc-mpi") + 1 :]]
        arguments += as_overrides(small) * (arguments[0] == "campaign")
        shown = qmc(*arguments, ranks=2 if words[0] == "mpirun" else None, cwd=clone).stdout
    energy = re.search(r"O \+ 2 H - H2O +(\S+ \+/- \S+)", shown)[1]
    assert (clone / "runs/water/report/energy.pdf").exists()

    (script,) = blocks("docs/first-calculation.md", "python")
    assert len(script.splitlines()) < 15
    script = re.sub(r'(?<="steps": )\d+', "3", script).replace("molecule=", f"**{small}, molecule=")
    assert f"= {energy} Ha" in python("-c", script, cwd=clone).stdout


def test_the_worked_examples_of_moving_over_load(tmp_path):
    for text in (examples := blocks("docs/moving-over.md", "yaml")):
        (tmp_path / "example.yaml").write_text(text)
        assert load(str(tmp_path / "example.yaml")).settings.pretrain.learning_rate == 3e-4
    assert len(examples) == 2


def test_the_python_pages_code_runs(clone):
    (clone / "script.py").write_text("\n".join(blocks("docs/python.md", "python")))
    python("script.py", ranks=2, cwd=clone)
    assert [result(path)["ranks"] for path in sorted(clone.glob("runs/*"))] == [2, 1, 1]


def test_the_code_for_a_potential_and_observables_runs(clone):
    (script,), (_, pairs) = (blocks("docs/own-physics.md", language) for language in ("python", "py"))
    again = (
        'qmc_mpi.run("LiH", result.settings, "runs/field", potential=in_a_field, observables={"g": pairs})'
    )
    python("-c", "\n".join([script, "import numpy as np", pairs, again]), cwd=clone)
    assert len(result(clone / "runs/field")["observables"]["g"]["value"]) == 60


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
