"""Choosing a provider, with fake toolchains. test_sdks.py uses the real ones."""

import os
import re
import subprocess

import pytest

from inferwire.errors import InferwireError
from inferwire.runtime.install import install_runtime
from inferwire_conformance import adapters
from inferwire_conformance.providers import FEATURES


@pytest.fixture
def add_tools(tmp_path, monkeypatch):
    """Return a function that adds shell scripts to an empty PATH. Each logs its arguments."""
    monkeypatch.setenv("INFERWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def add_scripts(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/log\n{script}')
            (tmp_path / name).chmod(0o755)
        return tmp_path / "log"

    return add_scripts


def make_node_script(version, websocket):
    return f'[ "$1" = --version ] && echo v{version} || echo {websocket}'


TOOLCHAINS = {
    "node": {"node": make_node_script("22.12.0", "function"), "npm": ""},
    "go": {"go": "echo go version go1.26.0"},
    "rust": {"cargo": "echo cargo 1.95.0"},
    "java": {"java": "echo openjdk 17.0.1", "javac": "", "mvn": ""},
}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("dotnet", "no SDK named 'dotnet'. Choose from reference, python, node, go, rust, java"),
        ("go@", "Give a version or a directory"),
        ("go@--help", "neither a published version nor a checkout that has go/go.mod"),
        ("reference@1.0.0", "nor a checkout"),
    ],
)
def test_a_bad_name_is_refused(spec, message):
    with pytest.raises(InferwireError, match=message):
        adapters.prepare_provider(spec)


@pytest.mark.parametrize("name", TOOLCHAINS)
def test_a_missing_toolchain_says_what_to_install(add_tools, name):
    with pytest.raises(adapters.MissingToolchain, match=r"not on PATH: install .*or later"):
        adapters.prepare_provider(name)


def test_an_old_toolchain_says_what_to_install(add_tools):
    add_tools(cargo="echo cargo 1.80.1")
    with pytest.raises(adapters.MissingToolchain, match=r"cargo 1\.80\.1: install Rust 1\.94"):
        adapters.prepare_provider("rust")


def test_a_node_without_websocket_declares_none_and_says_so(add_tools):
    add_tools(node=make_node_script("20.20.2", "undefined"), npm="")
    lines = []
    assert "websocket" not in adapters.prepare_provider("node", progress=lines.append).features
    assert "Node 20.20.2 has no WebSocket: install Node.js 22 or later" in lines[-1]


@pytest.mark.parametrize("name", TOOLCHAINS)
def test_a_version_is_installed_once(add_tools, name):
    log, lines = add_tools(**TOOLCHAINS[name]), []
    for _ in range(2):
        provider = adapters.prepare_provider(f"{name}@v7.8.9-beta.1", progress=lines.append)
    assert (provider.name, provider.version) == (name, "7.8.9-beta.1")
    assert len(lines) == 1
    assert re.search(r"[@=]v?7\.8\.9-beta\.1", log.read_text())


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("node", ["nodejs/package.json", "nodejs/dist/index.js"]),
        ("go", ["go/go.mod", "go/client.go"]),
        ("rust", ["rust/Cargo.toml", "rust/src/lib.rs"]),
        ("java", ["java/sdk/pom.xml", "java/sdk/src/main/java/Client.java"]),
    ],
)
def test_a_checkout_is_installed_again_when_its_content_changes(add_tools, tmp_path, name, files):
    add_tools(**TOOLCHAINS[name])
    manifest, source = paths = [tmp_path / "checkout" / file for file in files]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    lines = []
    for directory in (tmp_path / "checkout", manifest.parent):
        provider = adapters.prepare_provider(f"{name}@{directory}", progress=lines.append)
    assert (provider.version, len(lines)) == ("checkout", 1)
    source.write_text("edited")
    os.utime(source, (0, 0))
    adapters.prepare_provider(f"{name}@{manifest.parent}", progress=lines.append)
    assert len(lines) == 2


@pytest.mark.parametrize(("name", "manifest"), [("node", "package.json"), ("java", "pom.xml")])
def test_a_checkout_without_sources_is_refused(add_tools, tmp_path, name, manifest):
    add_tools(**TOOLCHAINS[name])
    (tmp_path / "sdk").mkdir()
    (tmp_path / "sdk" / manifest).touch()
    with pytest.raises(InferwireError, match=r"has (no sources in|neither) src/"):
        adapters.prepare_provider(f"{name}@{tmp_path / 'sdk'}")


def test_a_version_that_cannot_build_the_handler_declares_fewer_features(add_tools):
    add_tools(go='echo go version go1.26.0; case "$*" in *handler.go) exit 1; esac')
    assert adapters.prepare_provider("go@1.0.0").features == {"websocket", "ca-file"}


def test_a_failed_install_shows_the_tool_output(add_tools):
    add_tools(
        node=make_node_script("22.12.0", "function"),
        npm=r"printf 'no \033[1msuch\a'; exit 3",
    )
    with pytest.raises(InferwireError, match=r"\(1\.0\.34\): npm .* status 3\.\n  no such\\x07"):
        adapters.prepare_provider("node")


def test_a_runtime_that_npm_left_out_is_an_error_and_is_tried_again(add_tools):
    log = add_tools(npm="")
    for _ in range(2):
        with pytest.raises(InferwireError, match="no runtime for this platform"):
            install_runtime()
    assert log.read_text().count("npm install") == 2


def test_a_plain_reference_only_forwards():
    assert adapters.prepare_provider("reference").features == {*FEATURES}
    plain = adapters.prepare_provider("reference", plain=True)
    assert (plain.features, plain.command[-1]) == ({"websocket", "ca-file"}, "serve")


def test_a_checkout_of_the_reference_runs_instead_of_this_one(tmp_path):
    package = tmp_path / "reference" / "inferwire"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("print('older')")
    provider = adapters.prepare_provider(f"reference@{tmp_path}")
    output = subprocess.check_output(provider.command, env=os.environ | provider.environment)
    assert output == b"older\n"
    assert not list(tmp_path.rglob("__pycache__"))
