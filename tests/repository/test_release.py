import tomllib

import pytest

from tools.release import check_tag


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "packages/utils-jax"
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text('[project]\nversion = "1.0.1"\n')
    (folder / "CHANGELOG.md").write_text(
        "# Changelog\n\n## 1.0.1\n\n- A fix.\n\n## 1.0.0\n\nOld.\n"
    )
    return tmp_path


def test_a_good_tag(root):
    assert check_tag("utils-jax-v1.0.1", root) == ("jax", "- A fix.")


def test_the_tag_of_the_root(root):
    (root / "pyproject.toml").write_text('[project]\nversion = "1.2.0"\n')
    assert check_tag("utilspace-v1.2.0", root)[0] == "root"
    with pytest.raises(ValueError, match="tag says"):
        check_tag("utilspace-v1.0.1", root)


@pytest.mark.parametrize("tag", ["", "v1.0.1", "utils-tf-v1.0.1", "utils-jax-v1.0.0"])
def test_bad_tags(root, tag):
    with pytest.raises(ValueError, match="tag"):
        check_tag(tag, root)


@pytest.mark.parametrize("text", ["", "## 1.0.1\n", "## 1.0.10\nx", "## Next\nx\n## 1.0.1\nx"])
def test_bad_changelogs(root, text):
    (root / "packages/utils-jax/CHANGELOG.md").write_text(text)
    with pytest.raises(ValueError, match="CHANGELOG"):
        check_tag("utils-jax-v1.0.1", root)


@pytest.mark.parametrize("member", ["core", "torch", "jax", "autograd"])
def test_each_member_could_be_released_now(repository, member):
    project = tomllib.loads((repository / f"packages/utils-{member}/pyproject.toml").read_text())
    assert check_tag(f"utils-{member}-v{project['project']['version']}", repository)[0] == member


def test_ci_runs_the_readmes_test_command(repository):
    command = (repository / ".ci/run").read_text().splitlines()[-1]
    assert command in (repository / "README.md").read_text("utf-8").splitlines()
