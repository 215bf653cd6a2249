"""Ten times the files, and ten times the bytes in one member, on top of the toolchain."""

import random
import zipfile
from pathlib import Path

from benchmarks.builder.measuring import Cost, comfy_bundle, measure, median
from comfy_bundle import files
from comfy_bundle.cache import Cache

_MEGABYTE = random.Random(0).randbytes(1 << 20)


def scaling(folder: Path, runs: int) -> None:
    base = _cost(folder, 1, 0, runs)
    print(f"scaling: toolchain alone {base}")
    for label, sizes in (("files", [(20_000, 0), (200_000, 0)]), ("bytes", [(1, 450), (1, 4500)])):
        small, large = (_cost(folder, count, megabytes, runs) for count, megabytes in sizes)
        for (count, megabytes), cost in zip(sizes, (small, large), strict=True):
            print(f"  + {count:>7} files, {megabytes:>4} MiB {cost}")
        added = (large.wall - base.wall) / (small.wall - base.wall)
        print(f"  ten times the {label}: {large.wall / small.wall:.1f}x the time, {added:.1f}x the added time")


def _cost(folder: Path, count: int, megabytes: int, runs: int) -> Cost:
    wheel, recipe = folder / "filler-1.0-py3-none-any.whl", folder / f"filler-{count}-{megabytes}.toml"
    with zipfile.ZipFile(wheel, "w") as archive:
        names = [f"filler/{number // 100}/{number}.py" for number in range(count)]
        for name in names:
            with archive.open(name, "w", force_zip64=bool(megabytes)) as member:
                member.writelines([_MEGABYTE] * megabytes or [b"pass\n"])
        archive.writestr("filler-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: filler\nVersion: 1.0\n")
        archive.writestr("filler-1.0.dist-info/RECORD", "".join(f"{name},,\n" for name in names))
    recipe.write_text(f'extends = "toolchain"\npackages.filler.path = "{wheel.name}"')
    build = comfy_bundle("build", recipe, "--no-verify", "--out", folder / "out")
    measure(build)
    costs = []
    for _ in range(runs):
        files.remove(folder / "out")
        costs.append(measure([*build, "--offline"]))
    files.remove(Cache().path_of(files.sha256_of(wheel)))
    return median(costs)
