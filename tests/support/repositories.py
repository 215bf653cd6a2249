"""Local git repositories."""

import subprocess
from pathlib import Path

STAND_IN_COMFYUI = (Path(__file__).parent / "stand_in_comfyui" / "main.py").read_text(encoding="utf-8")


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "core.autocrlf=false"]
    done = subprocess.run(["git", *settings, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def commit(folder, files, tag=None):
    write_files(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=master")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Change")
    if tag:
        git(folder, "tag", "--annotate", "--message=Release", tag)
    return git(folder, "rev-parse", "HEAD")
