use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::time::{Duration, Instant};

use cudaipc::{Format, Frame, Subscriber, SubscriberOptions};
use serde_json::{Value, json};

use crate::{PATIENCE, Stage, cudaipc, ended, json};

const BRIEFLY: [&str; 2] = ["--interval", "0.01"];

/// One frame, copied once, and held by a subscriber with an awkward name.
fn busy() -> (Stage, Subscriber, Frame) {
    let stage = Stage::new();
    stage.publisher.count_copy("it was not shareable");
    stage.publish(Format::video("GRAY8", 4, 2).unwrap(), &[0; 8]);
    let options = SubscriberOptions { name: Some("a\"b\x1b".into()), ..Default::default() };
    let mut subscriber = Subscriber::new(&stage.address, options).unwrap();
    let frame = subscriber.next_frame(PATIENCE).unwrap().unwrap();
    (stage, subscriber, frame)
}

#[test]
fn stat_shows_the_stream_its_copies_and_each_subscriber() {
    let (stage, _subscriber, _frame) = busy();
    let report = json(stage.command("stat").args(BRIEFLY), 0);
    assert_eq!(report["ipc_mode"], "host");
    assert_eq!(report["sent"], 1);
    assert_eq!(report["frames_per_second"], 0.0);
    assert_eq!(report["copy_reasons"], json!({ "it was not shareable": 1 }));
    assert_eq!(report["subscribers"].as_array().unwrap().len(), 1);
    assert_eq!(report["subscribers"][0]["pid"], std::process::id());
    assert_eq!(report["subscribers"][0]["held"], 1);

    let (text, _) = ended(stage.command("stat").args(BRIEFLY), 0);
    for part in ["GRAY8", "1 sent, 0 dropped", "1: it was not shareable", "1/16", r#"a"b\u{1b}"#] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn prometheus_output_groups_each_metric_escapes_labels_and_marks_an_absent_publisher() {
    let (stage, _subscriber, _frame) = busy();
    let (here, absent, pid) = (&stage.address, stage.path("absent"), std::process::id());
    let mut command = stage.command("stat");
    let (text, _) = ended(command.arg(&absent).arg(here.to_string()).arg("--prometheus"), 3);
    let absent = absent.display();
    for lines in [
        format!("gauge\ncudaipc_up{{address=\"{here}\"}} 1\ncudaipc_up{{address=\"{absent}\"}} 0"),
        format!("counter\ncudaipc_frames_sent_total{{address=\"{here}\"}} 1\n#"),
        format!(r#"frames_held{{address="{here}",id="1",name="a\"b\\u{{1b}}",pid="{pid}"}} 1"#),
    ] {
        assert!(text.contains(&lines), "{lines} is not in {text}");
    }
}

#[test]
fn top_repeats_counts_as_no_subscriber_and_outlasts_an_absent_publisher() {
    let stage = Stage::new();
    let mut top = stage.command("top");
    let (text, _) =
        ended(top.arg(stage.path("absent")).args(BRIEFLY).args(["--count=2", "--json"]), 0);
    let reports: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(reports.len(), 4);
    assert_eq!(reports[2]["subscribers"], json!([]));
    assert_eq!(reports[3]["status"], "no-publisher");
}

#[test]
fn an_absent_publisher_is_status_3_and_a_silent_one_4() {
    let stage = Stage::new();
    let (stdout, stderr) = ended(cudaipc(&["stat"]).arg(stage.path("absent")), 3);
    assert!(stdout.is_empty() && stderr.contains("there is no publisher at"), "{stderr}");

    let _silent = UnixListener::bind(stage.path("silent")).unwrap();
    let report = json(cudaipc(&["stat", "--timeout=0.05"]).arg(stage.path("silent")), 4);
    assert_eq!(report["status"], "timed-out");
}

#[test]
fn twenty_silent_publishers_are_waited_for_together_and_once() {
    for arguments in [&["stat"][..], &["stat", "--prometheus"], &["top", "--count=1"]] {
        let stage = Stage::new();
        let paths: Vec<_> = (0..20).map(|n| stage.path(&n.to_string())).collect();
        let silent: Vec<_> = paths.iter().map(|path| UnixListener::bind(path).unwrap()).collect();
        let mut command = cudaipc(arguments);
        command.arg("--timeout=100").args(&paths).arg(stage.address.to_string());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        let start = Instant::now();
        let accept = |listener: &UnixListener| loop {
            listener.set_nonblocking(true).unwrap();
            if let Ok((connection, _)) = listener.accept() {
                break connection;
            }
            assert!(Some(start.elapsed()) < PATIENCE, "{arguments:?} asks one after another");
            std::thread::sleep(Duration::from_millis(2));
        };
        let connections: Vec<_> = silent.iter().map(accept).collect();
        for mut connection in connections {
            connection.set_nonblocking(true).unwrap();
            assert_eq!(connection.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        }

        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(output.contains(&stage.address.to_string()), "{output}");
        assert!(silent.iter().all(|listener| listener.accept().is_err()), "it asked again");
    }
}

#[test]
fn a_former_subscriber_is_shown_while_it_holds_a_frame_and_the_counts_add_up() {
    let (stage, subscriber, frame) = busy();
    (0..100).for_each(|_| stage.publish(Format::video("GRAY8", 4, 2).unwrap(), &[0; 8]));
    let look = || json(stage.command("stat").args(BRIEFLY), 0);
    let look_until = |is_right: fn(&Value) -> bool| {
        let start = Instant::now();
        loop {
            let report = look();
            if is_right(&report) {
                return report;
            }
            assert!(Some(start.elapsed()) < PATIENCE, "{report}");
        }
    };
    let counts = |it: &Value| ["sent", "dropped", "held"].map(|name| it[name].as_u64().unwrap());

    // Its window is full, and the newest frame waits for room.
    assert_eq!(counts(&look()["subscribers"][0]), [16, 84, 16]);

    drop(subscriber);
    let report = look_until(|it| it["subscribers"] == json!([]));
    assert_eq!(counts(&report["former_subscribers"][0]), [1, 100, 1]);
    assert_eq!((&report["sent"], &report["dropped"]), (&json!(101), &json!(100)));
    let (text, _) = ended(stage.command("stat").args(BRIEFLY), 0);
    assert!(text.contains("have left") && text.contains("1/16"), "{text}");
    let (text, _) = ended(stage.command("stat").arg("--prometheus"), 0);
    assert!(text.contains("cudaipc_former_subscriber_frames_held{"), "{text}");

    drop(frame);
    assert_eq!(look_until(|it| it["former_subscribers"] == json!([]))["dropped"], 100);
}

#[test]
fn no_counter_falls_when_a_subscriber_skips_a_frame() {
    let (stage, mut subscriber, frame) = busy();
    let counters = || {
        let (text, _) = ended(stage.command("stat").arg("--prometheus"), 0);
        ["sent", "dropped"].map(|name| {
            let metric = format!("cudaipc_subscriber_frames_{name}_total{{");
            let line = text.lines().find(|line| line.starts_with(&metric)).unwrap();
            line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        })
    };
    let changed_from = |earlier| {
        let start = Instant::now();
        let in_time = |_: &_| Some(start.elapsed()) < PATIENCE;
        std::iter::repeat_with(counters).take_while(in_time).find(|now| *now != earlier)
    };
    assert_eq!(counters(), [0, 0]);
    subscriber.skip(frame);
    assert_eq!(changed_from([0, 0]), Some([0, 1]));

    stage.publish(Format::video("GRAY8", 4, 2).unwrap(), &[0; 8]);
    drop(subscriber.next_frame(PATIENCE).unwrap());
    assert_eq!(changed_from([0, 1]), Some([1, 1]));
}
