use std::os::unix::net::UnixListener;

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
