"""Fill a folder from a recipe: wheels by uv, old interpreters and native libraries by py-rattler."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from ..backends.recipe import Recipe
from ..core import progress
from ..core.errors import Unavailable
from ..core.words import listing
from . import certificates, index

_NOT_FETCHED = re.compile(r"Failed to (fetch|read `--find-links` URL)")
_CONDA_INSTALL = """
import asyncio, sys, rattler
prefix, cache, *specs = sys.argv[1:]
async def install():
    gateway = rattler.Gateway(cache_dir=cache)
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)
try:
    asyncio.run(install())
except Exception as error:
    sys.exit(f"conda-forge: {error}")
"""


def install(recipe: Recipe, prefix: Path, lock: int) -> None:
    """Installers inherit `lock`, so one that outlives a killed build keeps the next build waiting."""
    try:
        from uv import find_uv_bin
    except ImportError:
        raise Unavailable(f"{recipe.name} is not built, and building it needs the package uv") from None

    downloads = prefix / ".downloads"
    downloads.mkdir(parents=True)
    flags, variables = index.uv_settings(recipe.index)
    bundle = certificates.write_bundle(downloads / "authorities.pem", variables.get("SSL_CERT_FILE"))
    variables["SSL_CERT_FILE"] = str(bundle)
    flags += ["--only-binary=:all:", *([] if recipe.dependencies else ["--no-deps"])]
    uv = [find_uv_bin(), "--no-python-downloads", "--color=never", f"--cache-dir={downloads / 'uv'}"]
    uv.append("--no-config")  # a project in the current folder has no say in what is cached for all

    down: list[str] = []

    def run(*command: str | Path, stdin: str = "") -> None:
        nonlocal variables
        while True:
            done = subprocess.run(
                command, input=stdin, env=variables, capture_output=True, text=True, pass_fds=[lock]
            )
            if not done.returncode:
                return
            log = done.stderr
            spared = _NOT_FETCHED.search(log) and index.without_failed_source(variables, log, recipe.index)
            if not spared:
                raise Unavailable(f"{recipe.name} could not be installed: {_cause(log)}{_advice(log, down)}")
            variables, source = spared
            down.append(source)
            progress.say(f"Going on without {source}, as pip would: {_cause(log)}")

    def first_python_with_wheels() -> str:
        failures = []
        for version in recipe.pythons:
            resolve = ["pip", "compile", "-", "--python", sys.executable, f"--python-version={version}"]
            try:
                run(*uv, *resolve, *flags, stdin="\n".join(recipe.wheels))
                return version
            except Unavailable as failure:
                failures.append(failure)
                if not down:  # or the release may be on the index that did not answer
                    _require_release(recipe, str(failure))
                if "No solution" not in str(failure):
                    break
        raise failures[0]

    version = first_python_with_wheels()
    if recipe.conda or version != "{}.{}".format(*sys.version_info):
        run(
            sys.executable,
            "-P",
            "-c",
            _CONDA_INSTALL,
            prefix,
            downloads / "conda",
            f"python={version}",
            *recipe.conda,
        )
    else:
        run(sys.executable, "-P", "-m", "venv", "--without-pip", prefix)
    # Bytecode makes each import of a framework two to three times faster.
    run(
        *uv, "pip", "install", "--python", prefix / "bin/python", "--compile-bytecode", *flags, *recipe.wheels
    )
    shutil.rmtree(downloads)


def _require_release(recipe: Recipe, failure: str) -> None:
    name, distribution = (each.partition("==")[0] for each in (recipe.name, recipe.wheels[0]))
    release, is_absent = recipe.release, f"there is no version of {distribution}==" in failure
    if release and is_absent and (nearest := index.nearest_release(name, distribution, release)):
        raise Unavailable(f"the package index has no {name} {release}; did you mean {nearest}?") from None


def _advice(log: str, down: list[str]) -> str:
    if down:
        return f". It may need {listing(down)}, which failed: try again, or correct that in pip's settings"
    if "certificate" in log:
        return ". Give the index's certificate authority as pip's 'cert', or as REQUESTS_CA_BUNDLE"
    if _NOT_FETCHED.search(log):
        return ". Try again when that index answers, or correct it in pip's settings ('pip config list')"
    return ""


def _cause(log: str) -> str:
    lines = [line for line in log.splitlines() if not line.startswith("warning:")]
    words = index.redact(" ".join(lines)).translate(str.maketrans("", "", "×╰├─▶│")).split()
    return " ".join(words)[:400] or "the installer was killed"
