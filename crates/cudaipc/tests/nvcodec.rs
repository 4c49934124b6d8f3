//! Against the real elements of GStreamer's nvcodec plugin, from 1.24, through `gst-launch-1.0`.
#![cfg(unix)]

mod gpu {
    use std::process::{Child, Command, Stdio};
    use std::sync::mpsc;
    use std::time::{Duration, Instant};

    use cudaipc::{
        Address, Delivery, Error, Frame, Item, Loss, MemoryKind, Publisher, PublisherNotice,
        PublisherOptions, Subscriber, SubscriberNotice, SubscriberOptions,
    };
    use tempfile::TempDir;

    const LIMIT: Duration = Duration::from_secs(30);
    const MODES: [MemoryKind; 2] = [MemoryKind::Legacy, MemoryKind::Mmap];

    /// A pipeline in another process, which is killed on drop.
    struct Launch(Child);

    impl Launch {
        fn new(pipeline: &str) -> Self {
            let mut command = Command::new("gst-launch-1.0");
            command.args(pipeline.split_whitespace()).stdout(Stdio::null());
            Self(command.spawn().expect("gst-launch-1.0 is on PATH"))
        }

        fn sink(source: &str, mode: MemoryKind, address: &Address) -> Self {
            Self::new(&format!(
                "{source} ! cudaupload ! cudaipcsink ipc-mode={mode} address={address}"
            ))
        }

        fn interrupt(&self) {
            let pid = rustix::process::Pid::from_child(&self.0);
            rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
        }

        fn succeeds(&mut self) -> bool {
            let start = Instant::now();
            loop {
                if let Some(status) = self.0.try_wait().unwrap() {
                    return status.success();
                }
                assert!(start.elapsed() < LIMIT, "the pipeline does not end");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    impl Drop for Launch {
        fn drop(&mut self) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }

    fn place() -> (TempDir, Address) {
        let directory = tempfile::tempdir().unwrap();
        let address = directory.path().join("socket").to_str().unwrap().parse().unwrap();
        (directory, address)
    }

    /// An endless stream of a ball that moves.
    const BALL: &str = "videotestsrc is-live=true pattern=ball ! \
                        video/x-raw,format=NV12,width=320,height=240,framerate=100/1";

    fn next(subscriber: &mut Subscriber) -> Frame {
        subscriber.next_frame(Some(LIMIT)).unwrap().expect("a frame")
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn both_modes_give_the_picture_that_gstreamer_drew_and_then_the_end() {
        for (mode, format) in MODES.into_iter().zip(["I420", "NV12"]) {
            let (directory, address) = place();
            let caps = format!("video/x-raw,format={format},width=328,height=242,framerate=50/1");
            let bars = format!("pattern=smpte75 ! {caps}");
            let file = directory.path().join("picture");
            let draw =
                format!("videotestsrc num-buffers=1 {bars} ! filesink location={}", file.display());
            assert!(Launch::new(&draw).succeeds());
            let drawn = std::fs::read(file).unwrap();

            let mut sink =
                Launch::sink(&format!("videotestsrc is-live=true {bars}"), mode, &address);
            let mut subscriber = Subscriber::new(&address, SubscriberOptions::default()).unwrap();
            let first = next(&mut subscriber);
            let video = first.format().as_video().unwrap();
            assert!(video.caps.starts_with(&format!("video/x-raw, format=(string){format}, ")));
            assert_eq!((first.memory(), subscriber.delivery()), (mode, Some(Delivery::Latest)));
            assert!(cudaipc::now().abs_diff(first.timing().origin.unwrap()) < LIMIT);
            let mut pts = first.timing().pts;
            assert_eq!(pts, Some(0));
            for _ in 0..20 {
                let frame = next(&mut subscriber);
                assert!(frame.to_vec().unwrap() == drawn, "the picture differs in {mode} mode");
                assert!(std::mem::replace(&mut pts, frame.timing().pts) < pts);
            }

            // The sink stays for the frame that is held, and must not be joined again meanwhile.
            sink.interrupt();
            while subscriber.next_frame(Some(LIMIT)).unwrap().is_some() {}
            let more = subscriber.recv(Some(Duration::from_millis(200)));
            assert!(matches!(more, Err(Error::Timeout)), "{more:?}");
            assert!(first.to_vec().unwrap() == drawn);
            drop(first);
            assert!(sink.succeeds());
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_held_frame_stays_the_same_and_a_killed_sink_is_no_end() {
        for mode in MODES {
            let (_directory, address) = place();
            let sink = Launch::sink(BALL, mode, &address);
            let options = SubscriberOptions { window: 2, ..SubscriberOptions::default() };
            let mut subscriber = Subscriber::new(&address, options).unwrap();
            let held = next(&mut subscriber);
            let picture = held.to_vec().unwrap();
            (0..20).for_each(|_| _ = next(&mut subscriber));
            let last = next(&mut subscriber);
            assert!(held.to_vec().unwrap() == picture && last.to_vec().unwrap() != picture);

            let full = subscriber.recv(Some(Duration::from_millis(200)));
            assert!(matches!(full, Err(Error::Timeout)), "{full:?}");
            drop((held, last));
            while next(&mut subscriber).dropped() == 0 {}
            assert!(subscriber.stats().dropped > 0);

            drop(sink);
            let news = subscriber.recv(Some(LIMIT)).unwrap();
            assert!(
                matches!(news, Item::Notice(SubscriberNotice::Lost(Loss::Crashed))),
                "{news:?}"
            );
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_sink_that_stops_while_the_caller_is_busy_has_still_ended() {
        let (_directory, address) = place();
        let mut sink = Launch::sink(BALL, MemoryKind::Mmap, &address);
        let options = SubscriberOptions { reconnect: false, ..SubscriberOptions::default() };
        let mut subscriber = Subscriber::new(&address, options).unwrap();
        while !matches!(
            subscriber.recv(Some(LIMIT)).unwrap(),
            Item::Notice(SubscriberNotice::Connected(_))
        ) {}
        sink.interrupt();
        assert!(sink.succeeds());
        assert!(subscriber.next_frame(Some(LIMIT)).unwrap().is_none());
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn nvcodecs_source_is_noticed_as_a_stranger() {
        let (_directory, address) = place();
        let (tell, notices) = mpsc::channel();
        let options = PublisherOptions {
            on_notice: Some(Box::new(move |notice| _ = tell.send(notice))),
            ..PublisherOptions::default()
        };
        let _publisher = Publisher::bind(&address, options).unwrap();
        // Making one of nvcodec's elements first gives it the short name, whatever is installed.
        let _source = Launch::new(&format!(
            "videotestsrc num-buffers=1 ! cudaupload ! fakesink cudaipcsrc address={address} ! fakesink"
        ));
        let notice = notices.recv_timeout(LIMIT).unwrap();
        assert!(matches!(notice, PublisherNotice::Stranger(_)), "{notice}");
    }
}
