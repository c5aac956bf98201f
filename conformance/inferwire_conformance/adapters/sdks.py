"""How to install and start each official SDK.

Its program is in `programs/`, and the handler
that adds the suite's optional features is in `handlers/`.
"""

import json
import os
import platform
import re
import shutil
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from inferwire.errors import InferwireError
from inferwire.runtime import toolchain as tools

from .checkout import copy_sources

Source = str | Path
"""A published version, or the SDK's directory in a local checkout."""

_EXE = ".exe" if os.name == "nt" else ""
# Go ignores any enclosing workspace, and the Rust SDK's build script downloads no runtime.
_BUILD_ENVIRONMENT = {"GOWORK": "off", "COPILOT_SKIP_CLI_DOWNLOAD": "1"}


class Sdk(ABC):
    name: str
    pinned_version: str
    # Paths of the SDK's manifest relative to a checkout, in order of preference.
    manifests: tuple[str, ...]
    # The advice in a MissingToolchain error.
    requirement: str

    def find_tool(self, program: str) -> str:
        return tools.find_program(
            program, needed_by=f"The {self.name} SDK", install=self.requirement
        )

    @abstractmethod
    def get_toolchain(self) -> str:
        """Return the toolchain's name and version, or raise MissingToolchain."""

    @abstractmethod
    def install(self, directory: Path, source: Source) -> None:
        """Install the SDK in `directory`, which holds the program and any earlier build."""

    def build_program(self, directory: Path, *, with_handler: bool) -> None:  # noqa: B027
        """Compile the program. With the handler, this fails if the SDK lacks a hook it uses."""

    @abstractmethod
    def get_command(self, directory: Path) -> tuple[str, ...]: ...

    def get_websocket_limitation(self) -> str | None:
        return None

    def _run_tool(self, directory: Path, program: str, *arguments: str | Path) -> None:
        tools.run_tool(
            self.find_tool(program), *arguments, cwd=directory, environment=_BUILD_ENVIRONMENT
        )

    def _get_tool_version(self, program: str, option: str, *, minimum: tuple[int, ...] = ()) -> str:
        match = re.search(r"\d+(\.\d+)*", tools.run_tool(self.find_tool(program), option))
        version = match[0] if match else "0"
        if tuple(map(int, version.split("."))) < minimum:
            raise tools.MissingToolchain(
                f"The {self.name} SDK cannot use {program} {version}: {self.requirement}"
            )
        return version


class Python(Sdk):
    name = "python"
    pinned_version = "1.0.28"
    manifests = ("python/pyproject.toml", "pyproject.toml")

    def get_toolchain(self) -> str:
        return f"Python {platform.python_version()}"

    def install(self, directory: Path, source: Source) -> None:
        tools.run_tool(sys.executable, "-m", "venv", directory / "venv")
        requested: Source = f"github-copilot-sdk=={source}"
        if isinstance(source, Path):  # pip would build inside the checkout.
            copy_sources(source, requested := directory / "source")
        # The SDK forwards WebSockets with `websockets`, but does not depend on it.
        tools.run_tool(
            self._get_interpreter(directory), "-I", "-m", "pip", "install", requested, "websockets"
        )

    def get_command(self, directory: Path) -> tuple[str, ...]:
        return (self._get_interpreter(directory), "-I", str(directory / "provider.py"))

    def _get_interpreter(self, directory: Path) -> str:
        return str(directory / "venv" / ("Scripts" if os.name == "nt" else "bin") / f"python{_EXE}")


class Node(Sdk):
    name = "node"
    pinned_version = "1.0.34"
    manifests = ("nodejs/package.json", "package.json")
    requirement = "install Node.js 22 or later"

    def get_toolchain(self) -> str:
        return f"Node {self._get_tool_version('node', '--version', minimum=(20, 19))}"

    def install(self, directory: Path, source: Source) -> None:
        if isinstance(source, Path) and (source / "src/index.ts").exists():
            self._bundle_sources(directory, source)
        elif isinstance(source, Path) and not (source / "dist").is_dir():
            raise InferwireError(f"{source} has neither src/index.ts nor dist")
        else:
            self._install_packages(directory, f"@github/copilot-sdk@{source}")

    def _install_packages(self, directory: Path, *packages: str) -> None:
        # The optional packages hold the runtime, which a provider does not start.
        tools.run_npm_install(self.find_tool("npm"), directory, "--omit=optional", *packages)

    def _bundle_sources(self, directory: Path, source: Path) -> None:
        """Compile the TypeScript sources, because the checkout's `dist` may be out of date."""
        try:
            dependencies = json.loads((source / "package.json").read_bytes()).get(
                "dependencies", {}
            )
        except ValueError as error:
            raise InferwireError(f"package.json is not JSON: {error}") from None
        packages = (f"{name}@{version}" for name, version in dependencies.items())
        self._install_packages(directory, "esbuild-wasm@0.28", *packages)
        output = directory / "node_modules/@github/copilot-sdk"
        self._run_tool(
            directory,
            "node",
            "node_modules/esbuild-wasm/bin/esbuild",
            source / "src/index.ts",
            *("--bundle", "--packages=external", "--platform=node", "--format=esm"),
            "--splitting",  # Keeps dynamic imports lazy: one of them needs an optional package.
            f"--outdir={output}",
        )
        (output / "package.json").write_text('{"type": "module", "exports": "./index.js"}')

    def get_command(self, directory: Path) -> tuple[str, ...]:
        return (self.find_tool("node"), str(directory / "provider.mjs"))

    def get_websocket_limitation(self) -> str | None:
        if tools.run_tool(self.find_tool("node"), "--print", "typeof WebSocket").startswith(
            "undefined"
        ):
            return f"{self.get_toolchain()} has no WebSocket: {self.requirement}"
        return None


class Go(Sdk):
    name = "go"
    pinned_version = "1.0.35"
    manifests = ("go/go.mod", "go.mod")
    requirement = "install Go 1.26 or later"

    def get_toolchain(self) -> str:
        # From 1.21 on, the go command fetches the newer toolchain that a module asks for.
        return f"Go {self._get_tool_version('go', 'version', minimum=(1, 21))}"

    def install(self, directory: Path, source: Source) -> None:
        module = "github.com/github/copilot-sdk/go"
        (directory / "go.mod").write_text("module provider\n", encoding="utf-8")
        if isinstance(source, Path):
            self._run_tool(directory, "go", "mod", "edit", f"-replace={module}={source}")
            self._run_tool(directory, "go", "get", ".")
        else:
            self._run_tool(directory, "go", "get", f"{module}@v{source}")

    def build_program(self, directory: Path, *, with_handler: bool) -> None:
        files = ["provider.go", *["handler.go"] * with_handler]
        self._run_tool(directory, "go", "build", "-buildvcs=false", f"-o=provider{_EXE}", *files)

    def get_command(self, directory: Path) -> tuple[str, ...]:
        return (str(directory / f"provider{_EXE}"),)


class Rust(Sdk):
    name = "rust"
    pinned_version = "1.0.28"
    manifests = ("rust/Cargo.toml", "Cargo.toml")
    requirement = "install Rust 1.94 or later, with rustup"
    _PROFILE = ("--release", "--target-dir=target")

    def get_toolchain(self) -> str:
        return f"Rust {self._get_tool_version('cargo', '--version', minimum=(1, 94))}"

    def install(self, directory: Path, source: Source) -> None:
        package = "github-copilot-sdk"
        dependency = (
            (package, f"--path={source}") if isinstance(source, Path) else (f"{package}@={source}",)
        )
        self._run_tool(directory, "cargo", "add", *dependency)
        if isinstance(source, Path):  # cargo misses an edit that has an older timestamp.
            self._run_tool(directory, "cargo", "clean", *self._PROFILE, f"--package={package}")

    def build_program(self, directory: Path, *, with_handler: bool) -> None:
        features = ["--features=test-handler"] * with_handler
        self._run_tool(directory, "cargo", "build", *self._PROFILE, *features)

    def get_command(self, directory: Path) -> tuple[str, ...]:
        return (str(directory / "target" / "release" / f"provider{_EXE}"),)


class Java(Sdk):
    name = "java"
    pinned_version = "1.0.34"
    manifests = ("java/sdk/pom.xml", "sdk/pom.xml", "java/pom.xml", "pom.xml")
    requirement = "install a JDK, 17 or later, and Maven"

    def get_toolchain(self) -> str:
        return f"Java {self._get_tool_version('java', '--version', minimum=(17,))}"

    def install(self, directory: Path, source: Source) -> None:
        staged = directory / "staged"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        # Compiling a checkout also needs the dependencies whose scope is "provided".
        project = (
            (f"--file={source / 'pom.xml'}", "-DincludeScope=compile")
            if isinstance(source, Path)
            else (f"-Dsdk.version={source}", "-DincludeScope=runtime")
        )
        goal = ("dependency:copy-dependencies", f"-DoutputDirectory={staged}")
        self._run_tool(directory, "mvn", "-B", "-q", *project, *goal)
        if isinstance(source, Path):
            self._compile_sources(source, staged)
        # Replace `lib` last: a concurrent run may be starting the previous build.
        shutil.rmtree(directory / "lib", ignore_errors=True)
        staged.rename(directory / "lib")

    def _compile_sources(self, source: Path, output: Path) -> None:
        """Call javac directly: the SDK's own build needs JDK 25, and writes to the checkout."""
        paths = [
            path
            for root in ("src/main/java", "src/generated/java")
            for path in (source / root).rglob("*.java")
            if path.name != "module-info.java"
        ]
        if not paths:
            raise InferwireError(f"{source} has no sources in src/main/java")
        lines = (json.dumps(str(path), ensure_ascii=False) for path in paths)
        (output / "sources.txt").write_text("\n".join(lines), encoding="utf-8")
        options = ("-proc:none", "-nowarn", "-encoding", "UTF-8", "-d", "classes")
        self._run_tool(output, "javac", *options, "-cp", "*", "@sources.txt")

    def build_program(self, directory: Path, *, with_handler: bool) -> None:
        files = ["Provider.java", *["TestHandler.java"] * with_handler]
        class_path = self._get_class_path(directory)
        self._run_tool(directory, "javac", "-proc:none", "-cp", class_path, *files)

    def get_command(self, directory: Path) -> tuple[str, ...]:
        return (self.find_tool("java"), "-cp", self._get_class_path(directory), "Provider")

    def _get_class_path(self, directory: Path) -> str:
        return os.pathsep.join(str(directory / entry) for entry in ("", "lib/classes", "lib/*"))


SDKS = {sdk.name: sdk for sdk in (Python(), Node(), Go(), Rust(), Java())}
