import pytest

from comfy_bundle.sources.addresses import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p@ss@mirror.invalid/simple failed", "at https://mirror.invalid/simple failed"),
        ("https://me:un/escaped@mirror.invalid/simple", "https://mirror.invalid/simple"),
        ("HTTP://token@mirror.invalid", "HTTP://mirror.invalid"),
        ("https://mirror.invalid/t/token/conda-forge", "https://mirror.invalid/conda-forge"),
        ("`https://mirror.invalid/a.whl?signature=x`", "`https://mirror.invalid/a.whl`"),
        ("https://mirror.invalid:8443/repo.git@main", "https://mirror.invalid:8443/repo.git@main"),
    ],
)
def test_credentials_are_taken_out_and_the_rest_stays(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("setting", ["pipy=https://mirror.invalid", "pypi", "pypi=no such folder"])
def test_a_bad_source_setting(world, setting):
    assert "source" in world.refused(2, "--source", setting)
