"""One bent triatomic, written afresh in the manner of each program and data set."""

# HOF in angstrom; the doublet cation where a sample states a charge.
SYMBOLS = ("O", "H", "F")
POSITIONS = ((0.0, 0.0, 0.1), (0.96, 0.0, 0.1), (-0.2, 1.42, 0.1))
BOHR = 0.529177210903


def rows(layout="{s} {x:.6f} {y:.6f} {z:.6f}", scale=1.0):
    return "".join(
        layout.format(s=s, l=s.lower(), n=n, Z=(8, 1, 9)[n - 1], x=x * scale, y=y * scale, z=z * scale) + "\n"
        for n, (s, (x, y, z)) in enumerate(zip(SYMBOLS, POSITIONS, strict=True), 1)
    )


def xyz(comment="", layout="{s} {x:.6f} {y:.6f} {z:.6f}", scale=1.0):
    return f"3\n{comment}\n{rows(layout, scale)}"


PDB_ATOMS = rows("HETATM{n:5d}  {s:3} UNL     1    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00          {s:>2}")
MOLFILE = (
    "name\n  program           3D\n\n  3  2  0  0  0  0  0  0  0  0999 V2000\n"
    + rows("{x:10.4f}{y:10.4f}{z:10.4f} {s:3} 0  0  0  0")
    + "  1  2  1  0\n  1  3  1  0\n"
)
TINKER = "     3  a title\n" + rows("{n:6d}  {s:3}{x:12.6f}{y:12.6f}{z:12.6f}    {Z}     1")
IN_BOHR = [[x / BOHR for x in position] for position in POSITIONS]

# By file name.
NEUTRAL = {
    "orca.xyz": xyz("Coordinates from ORCA-job opt E -175.5", "  {s}   {x:12.6f}{y:12.6f}{z:12.6f}"),
    "xtbopt.xyz": xyz(" energy: -9.1 gnorm: 0.0001 xtb: 6.7.1 (abc)"),
    "crest.xyz": "  " + xyz("   -9.10000000"),
    "avogadro.XYZ": xyz("made by hand", "{Z} {x} {y} {z}"),
    "babel.xyz": xyz("hof.log\tEnergy: -1100.5"),
    "molcas.xyz": xyz("Angstrom", "{s}{n} {x} {y} {z}"),
    "molcas_bohr.xyz": xyz("a.u.", "{s}{n} {x} {y} {z}", 1 / BOHR),
    "qm9.xyz": xyz("gdb 1\t5.1\t0.9\t", "{s}\t {x}\t {y}\t 1.*^-1\t-0.3")
    + "84.\t900.\t1400.\t3600.\nOF\tOF\nInChI=1S/x\n",
    "ase.extxyz": xyz(
        'Lattice="9 0 0 0 9 0 0 0 9" Properties=species:S:1:pos:R:3:forces:R:3 flag '
        r'units="_JSON {\"forces\": \"Ha/bohr\"}" model=a/triplet/b pbc="F F F"',
        "{s} {x} {y} {z} 0.1 0.2 0.3",
    ),
    "columns.extxyz": xyz("Properties=id:I:1:pos:R:3:Z:I:1", "{n} {x} {y} {z} {Z}"),
    "tinker.xyz": TINKER,
    "tinker.arc": TINKER.replace("  a title", "").replace("O  ", "OH ").replace("H   ", "HO  "),
    "coord": "$coord\n" + rows("{x} {y} {z} {l} f", 1 / BOHR) + "$user-defined bonds\n$end\n",
    "angs.coord": "$coord angs\n" + rows("{x} {y} {z} {s}") + "$periodic 0\n$end\n",
    "deepqmc.yaml": f"coords: {IN_BOHR}\ncharges: [8, 1, 9]\n",
    "no_header.txt": rows(),
    "no_comment.xyz": "3\n" + rows(),
    "title.xyz": "my molecule\n\n" + xyz("its comment"),
    "double_spaced.xyz": xyz("title").replace("\n", "\n\n"),
    "fortran.xyz": xyz("", "{l} {x:.8E} {y:.8E} {z:.8E}").replace("E", "D"),
    "from_a_pdf.xyz": xyz().replace("-", "\N{EN DASH}").replace(" ", "\N{NO-BREAK SPACE}"),
    "numbered.xyz": rows("{n} {s} {x} {y} {z}"),
    "gamess.txt": rows("{s} {Z}.0 {x} {y} {z}"),
    "nwchem.txt": rows("{n} {s} {Z}.0000 {x} {y} {z}"),
    "numbers_for_a_comment.xyz": xyz("1 -1.17 0.74 0.0", "{Z} {x} {y} {z}"),
    "commas.xyz": rows("{s},{x}, {y}, {z}"),
    "sheet.csv": "element,x,y,z,note\n" + rows('"{s}",{x},{y},{z},fine'),
    "sheet_abroad.csv": "3;;;\n;;;\n" + rows("{s};{x};{y};{z}").replace(".", ","),
    "remarks.xyz": xyz("", "{s} {x} {y} {z}  # atom {n}") + "END\n",
    "plain.pdb": "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1\nMODEL 1\n"
    + PDB_ATOMS
    + "ENDMDL\nEND\n",
    "plain.sdf": MOLFILE + "M  END\n> <id>\n1\n\n$$$$\n",
}
CATIONS = {
    "accdb.xyz": xyz("1 2"),
    "accdb_comma.xyz": xyz("+1, 2").replace("\n", "\r\n"),
    "quest.xyz": xyz("HOF+ 14034-79-8 UHF 6-31G*, Charge: +1, doublet"),
    "keys.extxyz": xyz("Properties=species:S:1:pos:R:3 charge=1 spin=2"),
    "per_atom.extxyz": xyz(
        "Properties=species:S:1:pos:R:3:initial_charges:R:1:initial_magmoms:R:1",
        "{s} {x} {y} {z} .33333 .33333",
    ),
    "orca_block.txt": "* xyz 1 2\n" + rows() + "*\n",
    "xtb.coord": "$coord\n" + rows("{x} {y} {z} {s}", 1 / BOHR) + "$eht charge=1 unpaired=1\n$end\n",
    "deepqmc.yml": f"coords: {[*map(list, POSITIONS)]}\ncharges: [8, 1, 9]\n"
    "charge: 1\nspin: 1\nunit: angstrom\n",
    "ion.mol": MOLFILE + "M  CHG  1   1   1\nM  RAD  1   1   2\nM  END\n",
    "ion.gjf": "%chk=x\n#p opt=modredundant b3lyp/gen\n\ntitle\n\n1,2\n"
    + rows("{s} {x:g} {y:g} {z:g}")
    + "\n@basis.gbs\n",
    "frozen.gjf": "# hf\n\ntitle\n\n1 2\n" + rows("{l} \N{MINUS SIGN}1 {x:g} {y:.2e} {z} ! atom {n}"),
    "remark.xyz": "3\ntitle\n* xyz 1 2\n" + rows() + "*\n",
    "set.coord": "$coord\n" + rows("{x} {y} {z} {s}", 1 / BOHR) + "$set\nchrg 1\nuhf 1\n$end\n",
    "bohr.COM": "# hf units=bohr\n\ntitle\n\n1 2\n" + rows(scale=1 / BOHR),
}
