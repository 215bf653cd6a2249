"""Clears what is left of an earlier release after a new one was unpacked over it."""

from pathlib import Path

from compile_kit.changes.journal import Journal, as_whole_folders
from compile_kit.changes.keeping import stage_copy
from compile_kit.install.checkouts import checkout_folder, checkouts_of
from compile_kit.install.disk import Disk, Sums
from compile_kit.install.distributions import dist_infos, record_rows
from compile_kit.install.manifest import PYTHON_DIR, SITE_PACKAGES, Manifest
from compile_kit.install.records import path_in_bundle, read_file_list, recorded_files
from compile_kit.install.releases import KIT_DIR, stamps
from compile_kit.install.unfinished import REPAIR_DIR, UPDATES_DIR, UPGRADES_DIR
from compile_kit.versions import installed_versions


def stamped_files(root: Path) -> dict[str, list[Sums]]:
    """What each release that was unpacked here had at each path."""
    found: dict[str, list[Sums]] = {}
    for stamp in stamps(root):
        for path, sums in read_file_list(stamp).items():
            found.setdefault(path, []).append(sums)
    return found


def clear_leftovers(root: Path, manifest: Manifest) -> list[str]:
    """Returns where the copies are of those that may hold edits."""
    disk, stamped, current = Disk(root), stamped_files(root), {path.lower() for path in recorded_files(root)}
    # A node that only the earlier release had stays whole, and so do models, workflows and launchers.
    code = [p for p in stamped if p.startswith(f"{PYTHON_DIR}/") or checkout_folder(p) in checkouts_of(manifest)]
    suspects = {path for path in (*code, *disk.files_below(KIT_DIR)) if path.lower() not in current}
    suspects = {path for path in suspects if disk.size(path) is not None and not path.endswith(".pyc")}
    removed = [*suspects, *(stamp.relative_to(root).as_posix() for stamp in stamps(root))]
    for name in installed_versions(root / SITE_PACKAGES):
        infos = {f"{SITE_PACKAGES}/{info.name}": info for info in dist_infos(root / SITE_PACKAGES, name)}
        if earlier := [path for path in infos if f"{path}/record".lower() not in current]:
            for path in earlier if len(earlier) < len(infos) else ():
                removed += [path, *(path_in_bundle(row[0]) for row in record_rows(infos[path]))]
    # Their journals would put the earlier release's files back.
    removed += [UPDATES_DIR, UPGRADES_DIR]
    journal = Journal(root, root / REPAIR_DIR)
    with journal.undone_on_error():
        edited = sorted(path for path in suspects if disk.sums(path) not in stamped.get(path, ()))
        kept = [stage_copy(root, journal.staging, disk.place(path), path) for path in edited]
        journal.apply(as_whole_folders(disk, (path for path in removed if path.lower() not in current)))
    journal.discard()
    return kept
