#!/usr/bin/env python3
"""Fails if a library links a GStreamer function that is newer than a version.

The ages come from the introspection data in GStreamer's development packages, which lists no
variables.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Version = tuple[int, ...]

SYMBOL_ATTRIBUTES = (
    "{http://www.gtk.org/introspection/c/1.0}identifier",
    "{http://www.gtk.org/introspection/glib/1.0}get-type",
)


def parse_version(text: str) -> Version:
    """The major and minor numbers."""
    return tuple(int(part) for part in text.split(".")[:2])


def output_of(*command: str) -> str:
    """What a command prints."""
    return subprocess.check_output(command, text=True, timeout=60)


def ages(node: ElementTree.Element, since: Version) -> Iterator[tuple[str, Version]]:
    """Each symbol under a node with its first version, which is at least that of its type."""
    if node.tag.endswith(("}repository", "}namespace")):
        own = since
    else:
        own = max(since, parse_version(node.get("version", "0")))
    for attribute in SYMBOL_ATTRIBUTES:
        if symbol := node.get(attribute):
            yield symbol, own
    for child in node:
        yield from ages(child, own)


def main() -> None:
    """Checks the library that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version")
    parser.add_argument("library")
    arguments = parser.parse_args()

    data = Path(output_of("pkg-config", "--variable=datadir", "gstreamer-1.0").strip())
    since: dict[str, Version] = {}
    for path in data.glob("gir-1.0/Gst*-1.0.gir"):
        since.update(ages(ElementTree.parse(path).getroot(), (0,)))

    table = output_of("readelf", "--wide", "--dyn-syms", arguments.library)
    linked = re.findall(r" FUNC .* UND (gst_\w+)", table)
    if not linked:
        sys.exit(f"{arguments.library} links nothing of GStreamer's; is it the plugin?")

    limit = parse_version(arguments.version)
    problems = [f"{name} is not described in {data}" for name in linked if name not in since]
    problems += [
        f"{name} is from GStreamer {'.'.join(map(str, since[name]))}; look it up at run time"
        for name in linked
        if since.get(name, limit) > limit
    ]
    if problems:
        sys.exit("\n".join(problems))
    print(f"All {len(linked)} GStreamer functions that it links are in {arguments.version}.")


if __name__ == "__main__":
    main()
