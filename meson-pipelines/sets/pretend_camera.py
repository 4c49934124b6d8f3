#!/usr/bin/python3
"""Serves a moving ball as H.264, with sound, at rtsp://127.0.0.1:PORT/cam.

On every second it swaps black and white, and beeps.
"""

import argparse

import gi  # type: ignore[import-not-found]

# audiotestsrc makes its ticks one buffer early, which the offset makes up for.
LAUNCH = (
    "videotestsrc pattern=ball flip=true ! video/x-raw,format=I420,framerate=50/1 ! "
    "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=15 ! rtph264pay name=pay0 "
    "audiotestsrc wave=ticks freq=1000 samplesperbuffer=160 timestamp-offset=20000000 ! "
    "audio/x-raw,rate=8000,channels=1 ! alawenc ! rtppcmapay name=pay1"
)


def main() -> None:
    """Serves until it is killed."""
    gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
    from gi.repository import GLib, Gst, GstRtspServer  # type: ignore[import-not-found]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port")
    port = parser.parse_args().port

    Gst.init(None)
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(LAUNCH)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    server.get_mount_points().add_factory("/cam", factory)
    if not server.attach(None):
        parser.error(f"cannot listen on port {port}; choose another")
    GLib.MainLoop().run()


if __name__ == "__main__":
    main()
