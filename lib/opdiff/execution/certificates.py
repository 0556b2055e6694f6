"""The certificate authorities that pip trusts, in the one file that uv takes."""

import os
import re
import ssl
from importlib.util import find_spec
from pathlib import Path

from ..core import progress

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


def write_bundle(path: Path, configured: str | None) -> Path:
    """pip adds the user's authorities to the system's and to its own, while uv lets a file replace those.

    `configured` is pip's setting `cert`. It and the variables may each name a file or a folder.
    """
    variable = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    users = [Path(each).expanduser() for each in (configured, variable) if each]
    for each in dict.fromkeys(users):
        if not _certificates_in(each):
            progress.say(f"{each} is set as a file of certificates, and none can be read from it")
    system = ssl.get_default_verify_paths()  # these follow SSL_CERT_FILE and SSL_CERT_DIR
    places = [*users, *(Path(each) for each in (system.cafile, system.capath) if each)]
    if (pip := find_spec("pip")) and pip.origin:
        places.append(Path(pip.origin).parent / "_vendor/certifi/cacert.pem")
    found = dict.fromkeys(each for place in places for each in _certificates_in(place))
    path.write_bytes(b"".join(each + b"\n" for each in found))
    return path


def _certificates_in(place: Path) -> list[bytes]:
    try:
        if place.is_dir():
            return [each for file in place.iterdir() if file.is_file() for each in _certificates_in(file)]
        return _CERTIFICATE.findall(place.read_bytes())
    except OSError:
        return []
