"""This module finds and downloads a release's files, through the user's pip settings."""

import hashlib
import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
import unearth
from packaging.version import InvalidVersion, Version
from unearth.fetchers import PyPIClient

from ascendsim.errors import TargetError, suggest
from ascendsim.targets import pip
from ascendsim.targets.cache import Progress

_REMEDY = "Check the network and `pip config list`. `ascendsim targets list` shows what works offline."

# unearth warns of every index that lacks a project, which is normal where there are several.
logging.getLogger("unearth").addHandler(logging.NullHandler())


def download(project: str, version: Version, folder: Path, *, prefer_wheel: bool, progress: Progress) -> Path:
    """Download a release. A wheel for any platform works, since only its Python files are used."""
    with _finder() as finder:
        progress(f"Looking up {project} {version}")
        packages = _releases(finder, project)
        links = [package.link for release, package in packages if release == version]
        if not packages:
            raise TargetError(f"the package index lists no release of {project}", _REMEDY)
        if not links:
            raise TargetError(f"{project} has no release {version}", _nearest(version, {v for v, _ in packages}))
        link = min(links, key=lambda link: (link.is_wheel != prefer_wheel, link.filename))
        file = folder / ("archive.whl" if link.is_wheel else "archive.tar")
        algorithm = link.hash_name or "sha256"
        checksum = hashlib.new(algorithm)
        with finder.session.get_stream(link.url_without_fragment) as response, file.open("wb") as out:
            response.raise_for_status()
            for chunk in response.iter_bytes(1 << 20):
                out.write(chunk)
                checksum.update(chunk)
                progress(f"Downloading {project} {version}: {out.tell() >> 20} MB")
    promised = (link.hash_option or {}).get(algorithm)
    if promised and checksum.hexdigest() not in promised:
        raise TargetError(f"{link.filename} does not have the checksum that the index gives", "Try again.")
    return file


def versions(project: str) -> set[Version]:
    with _finder() as finder:
        return {version for version, _ in _releases(finder, project)}


def _releases(finder: unearth.PackageFinder, project: str) -> list[tuple[Version, unearth.Package]]:
    releases = []
    for package in finder.find_all_packages(project, allow_yanked=True):
        try:
            releases.append((Version(package.version or ""), package))
        except InvalidVersion:
            continue
    return releases


def _nearest(version: Version, known: set[Version]) -> str:
    kin = sorted(other for other in known if other.release[:2] == version.release[:2])
    if kin:
        return suggest(str(version), map(str, kin))
    return f"The newest releases are {', '.join(map(str, sorted(known)[-5:]))}."


@contextmanager
def _finder() -> Iterator[unearth.PackageFinder]:
    settings = pip.settings()
    trusted = settings.get("trusted-host", "").split()
    try:
        with _client(settings, trusted) as client:
            finder = unearth.PackageFinder(client, trusted_hosts=trusted, ignore_compatibility=True)  # type: ignore[arg-type]
            if settings.get("no-index", "no").lower() in ("1", "true", "yes", "on"):
                finder.sources.clear()
            else:
                if "index-url" in settings:
                    finder.sources.clear()
                for url in (*settings.get("index-url", "").split(), *settings.get("extra-index-url", "").split()):
                    finder.add_index_url(url)
            for location in settings.get("find-links", "").split():
                finder.add_find_links(location)
            yield finder
    except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
        # The error's own text may hold the index's URL, with a password in it.
        reason = f"HTTP {error.response.status_code}" if isinstance(error, httpx2.HTTPStatusError) else error
        raise TargetError(f"cannot reach the package index: {reason}", _REMEDY) from error


def _client(settings: dict[str, str], trusted: list[str]) -> PyPIClient:
    bundle = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")
    tls = ssl.create_default_context(cafile=bundle) if bundle else httpx2.create_ssl_context()
    if "client-cert" in settings:
        tls.load_cert_chain(settings["client-cert"])
    timeout_s = float(settings.get("timeout") or settings.get("default-timeout") or 60)
    client = PyPIClient(
        trusted_hosts=trusted,
        verify=tls,
        timeout=httpx2.Timeout(timeout_s, connect=min(timeout_s, 10)),
        proxy=settings.get("proxy") or None,
        follow_redirects=True,
    )
    client.auth = unearth.auth.MultiDomainBasicAuth(prompting=False, index_urls=settings.get("index-url", "").split())
    return client
