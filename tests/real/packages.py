"""Fills a folder with one small package, `heron`, as npm's, Python's and cargo's registries would serve it."""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

folder, url = Path(sys.argv[1]), sys.argv[2]


def serve(path, content):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def archive(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


manifest = {"name": "heron", "version": "1.0.0", "main": "index.js"}
tarball = archive("package", {"package.json": json.dumps(manifest), "index.js": "exports.call = 'kraak';"})
serve("npm/heron-1.0.0.tgz", tarball)
release = {**manifest, "dist": {"tarball": f"{url}/npm/heron-1.0.0.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}}
serve("npm/heron/latest", json.dumps(release))
serve("npm/heron/index.json", json.dumps({
    "name": "heron", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release},
    "time": {"1.0.0": "2020-01-01T00:00:00.000Z"},
}))

wheel, name = io.BytesIO(), "heron-1.0.0-py3-none-any.whl"
with zipfile.ZipFile(wheel, "w") as files:
    files.writestr("heron.py", "call = 'kraak'\n")
    files.writestr("heron-1.0.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: heron\nVersion: 1.0.0\n")
    files.writestr("heron-1.0.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    files.writestr("heron-1.0.0.dist-info/RECORD", "")
serve(f"wheels/{name}", wheel.getvalue())
serve("simple/heron/index.html", f'<!DOCTYPE html><a href="{url}/wheels/{name}">{name}</a>')

crate = archive("heron-1.0.0", {
    "Cargo.toml": '[package]\nname = "heron"\nversion = "1.0.0"\nedition = "2021"\n', "src/lib.rs": "",
})
serve("crates/heron/1.0.0/download", crate)
serve("index/config.json", json.dumps({"dl": f"{url}/crates"}))
serve("index/he/ro/heron", json.dumps({
    "name": "heron", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest(),
}))
