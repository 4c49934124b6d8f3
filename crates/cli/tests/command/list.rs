use std::fs;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use cudaipc::{
    Address, Delivery, Format, Publisher, PublisherOptions, Subscriber, SubscriberOptions,
};
use serde_json::Value;

use crate::{PATIENCE, Stage, cudaipc, ended, eventually, json};

fn gray() -> Format {
    Format::video("GRAY8", 4, 2).unwrap()
}

fn bind(stage: &Stage, name: &str) -> Publisher {
    let address: Address = stage.path(name).to_str().unwrap().parse().unwrap();
    Publisher::bind(&address, Default::default()).unwrap()
}

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn list_has_a_line_for_each_live_stream_and_none_for_other_files() {
    let stage = Stage::new();
    stage.publish(gray(), &[0; 8]);
    stage.publisher.set_paused(true);
    let waiting = bind(&stage, "cam1");
    waiting.wait_for_subscribers(2, Some(Duration::ZERO)).unwrap_err();
    drop(UnixListener::bind(stage.path("dead")).unwrap());
    fs::write(stage.path("dead.lock"), "").unwrap();

    let (text, _) = ended(cudaipc(&["list"]).arg(stage.directory.path()), 0);
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len(), 3, "{text}");
    assert!(
        lines[1].contains("cam0  GRAY8 4x2  host") && lines[1].ends_with("0  paused"),
        "{text}"
    );
    assert!(lines[2].ends_with("waiting for 2 subscribers"), "{text}");
    assert_eq!(waiting.subscriber_count(), 0);

    let report = json(cudaipc(&["list"]).arg(stage.path("c*0")), 0);
    assert_eq!(report["state"], "paused");
    assert!(report["frame_age_seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn with_no_folder_list_looks_in_those_of_the_variable() {
    let stages = [Stage::new(), Stage::new()];
    let path = std::env::join_paths(stages.iter().map(|it| it.directory.path())).unwrap();
    let (text, _) = ended(cudaipc(&["list", "--json"]).env("CUDAIPC_PATH", path), 0);
    let found = objects(&text);
    assert_eq!(found.len(), 2);
    assert!(
        stages.iter().all(|stage| found.iter().any(|it| it["address"] == stage.address.as_str()))
    );
}

#[test]
fn a_folder_with_no_stream_is_said_to_be_empty_or_absent() {
    let stage = Stage::new();
    let (stdout, stderr) = ended(cudaipc(&["list"]).arg(stage.path("typo")), 0);
    assert!(stdout.is_empty() && stderr.contains("typo (which does not exist)"), "{stderr}");
    fs::create_dir(stage.path("empty")).unwrap();
    let (_, stderr) = ended(cudaipc(&["stat"]).arg(stage.path("empty")), 3);
    assert!(stderr.contains("there is no stream at") && !stderr.contains("exist"), "{stderr}");
}

#[test]
fn stat_and_top_take_folders_and_show_each_stream_once() {
    let stage = Stage::new();
    let _other = bind(&stage, "cam1");
    for arguments in [&["stat"][..], &["top", "--count=1"]] {
        let mut command = cudaipc(arguments);
        command.args(["--interval=0.01", "--json"]).arg(stage.path("cam1"));
        let (text, _) = ended(command.arg(stage.directory.path()), 0);
        let addresses: Vec<_> = objects(&text).iter().map(|it| it["address"].clone()).collect();
        assert_eq!(addresses, ["cam1", "cam0"].map(|it| stage.path(it).display().to_string()));
    }
    let (text, _) = ended(cudaipc(&["top", "--count=1"]).arg(stage.directory.path()), 0);
    assert_eq!(text.matches("no frames from upstream\n").count(), 2, "{text}");
}

#[test]
fn the_subscriber_that_holds_a_stream_up_is_named_in_every_output() {
    let stage =
        Stage::with(PublisherOptions { delivery: Delivery::Lossless, ..Default::default() });
    let options = SubscriberOptions { window: 1, name: Some("slow".into()), ..Default::default() };
    stage.publish(gray(), &[0; 8]);
    let mut subscriber = Subscriber::new(&stage.address, options).unwrap();
    let _frame = subscriber.next_frame(PATIENCE).unwrap();
    stage.publish(gray(), &[0; 8]);
    stage.publisher.wait_for_room(Some(Duration::ZERO)).unwrap_err();

    let report = eventually(|| {
        Some(json(stage.command("stat").arg("--interval=0.1"), 0))
            .filter(|it| it["state"] == "held-up")
    });
    assert_eq!(report["subscribers"][0]["holds_up"], true);
    for arguments in [&["list"][..], &["stat", "--interval=0.01"], &["top", "--count=1"]] {
        let (text, _) = ended(cudaipc(arguments).arg(stage.address.as_str()), 0);
        assert!(text.contains("held up by") && text.contains("slow"), "{text}");
    }
    let (text, _) = ended(stage.command("stat").arg("--prometheus"), 0);
    let value = |start: &str, part: &str| {
        let line = text.lines().find(|it| it.starts_with(start) && it.contains(part)).unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!(value("cudaipc_state{", "\"held-up\""), 1.0);
    assert_eq!(value("cudaipc_state{", "\"flowing\""), 0.0);
    assert_eq!(value("cudaipc_subscriber_holds_up{", "slow"), 1.0);
    assert!(value("cudaipc_frame_age_seconds{", "") >= 1.0);
}

#[test]
fn a_snapshot_is_as_old_as_its_frame() {
    let stage = Stage::new();
    let before = cudaipc::now();
    stage.publish(gray(), &[0; 8]);
    let after = cudaipc::now();
    let (text, _) = ended(stage.command("snapshot").arg(stage.path("s.png")), 0);
    assert!(text.ends_with("s old\n"), "{text}");

    let least = (cudaipc::now() - after).as_secs_f64();
    let report = json(stage.command("snapshot").arg(stage.path("s.png")), 0);
    let most = (cudaipc::now() - before).as_secs_f64();
    assert!((least..most).contains(&report["age_seconds"].as_f64().unwrap()), "{report}");
}

#[test]
fn stat_and_top_use_the_variable_too_and_it_may_have_patterns_and_addresses() {
    let stage = Stage::new();
    let _other = bind(&stage, "mic");
    for arguments in [&["list"][..], &["stat", "--interval=0.01"], &["top", "--count=1"]] {
        for name in ["cam*", "cam0"] {
            let report = json(cudaipc(arguments).env("CUDAIPC_PATH", stage.path(name)), 0);
            assert_eq!(report["address"], stage.address.as_str());
        }
    }
}

#[test]
fn lock_files_from_a_shells_pattern_are_no_addresses() {
    let stage = Stage::new();
    let report = json(stage.command("stat").arg("--interval=0.01").arg(stage.path("cam0.lock")), 0);
    assert_eq!(report["address"], stage.address.as_str());
}

#[test]
fn what_is_given_in_place_of_an_address_is_named() {
    let stage = Stage::new();
    for (given, kind) in [
        (stage.path(""), "a folder"),
        (stage.path("cam0.lock"), "a file"),
        (stage.path("cam*"), "a pattern"),
        (format!("cudaipc://{}", stage.address).into(), "a URL"),
    ] {
        let (_, stderr) = ended(cudaipc(&["view", "--print"]).arg(given), 3);
        assert!(stderr.contains(&format!("(that is {kind}")), "{stderr}");
    }
    let (_, stderr) = ended(cudaipc(&["view", "--print"]).arg(stage.path("cam1")), 3);
    assert!(!stderr.contains("that is"), "{stderr}");
}
