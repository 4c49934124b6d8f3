use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use cudaipc::{Format, Subscriber, SubscriberOptions};

use crate::{PATIENCE, Running, Stage, ended, eventually, program};

/// A server for the stage's folder, on a loopback port that it is known to have bound.
fn serve(stage: &Stage, folder: &Path) -> (Running, SocketAddr) {
    eventually(|| {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new(program());
        command.args(["stat", "--listen", &address.to_string()]).arg(folder);
        let server = Running::start(stage, &mut command);
        let said = eventually(|| Some(server.errors()).filter(|it| it.ends_with('\n')));
        said.contains("serving http://").then_some((server, address))
    })
}

/// The status line and the body.
fn ask(address: SocketAddr, request: &str) -> (String, String) {
    let (mut connection, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    connection.set_read_timeout(PATIENCE).unwrap();
    write!(connection, "{request} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    connection.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.lines().next().unwrap().into(), body.into())
}

#[test]
fn each_scrape_is_a_new_look_and_passes_promtool() {
    let stage = Stage::new();
    let (_server, address) = serve(&stage, stage.directory.path());
    let sent =
        |count| format!("cudaipc_frames_sent_total{{address=\"{}\"}} {count}\n", stage.address);
    assert!(ask(address, "GET /metrics").1.contains(&sent(0)));

    stage.publisher.count_copy("a \"reason\"");
    stage.publish(Format::video("GRAY8", 4, 2).unwrap(), &[0; 8]);
    let options = SubscriberOptions { name: Some("a\"b\\\n".into()), ..Default::default() };
    let mut subscriber = Subscriber::new(&stage.address, options).unwrap();
    let _frame = subscriber.next_frame(PATIENCE).unwrap();
    let (status, metrics) = ask(address, "GET /metrics");
    assert_eq!(status, "HTTP/1.1 200 OK");
    assert!(metrics.contains(&sent(1)) && metrics.contains("cudaipc_subscriber_"), "{metrics}");

    let check = |text: &str, status| {
        fs::write(stage.path("metrics"), text).unwrap();
        let mut promtool =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/promtool"));
        let input = File::open(stage.path("metrics")).unwrap();
        ended(promtool.args(["check", "metrics"]).stdin(input), status);
    };
    check(&metrics, 0);
    check(&metrics.replace("\\\"", "\""), 1);
}

#[test]
fn other_requests_and_an_idle_client_do_not_stop_the_server_and_a_folder_may_come_later() {
    let stage = Stage::new();
    let (_server, address) = serve(&stage, &stage.path("later"));
    let _idle = TcpStream::connect(address).unwrap();
    for (request, status) in [("GET /", "404"), ("POST /metrics", "405"), ("G\0T", "400")] {
        assert!(ask(address, request).0.contains(status), "{request}");
    }
    assert!(ask(address, "GET /metrics").1.ends_with("later\"} 0\n"));
    fs::create_dir(stage.path("later")).unwrap();
    let camera = stage.path("later/cam").to_str().unwrap().parse().unwrap();
    let _publisher = cudaipc::Publisher::bind(&camera, Default::default()).unwrap();
    assert!(ask(address, "GET /metrics").1.ends_with("later/cam\"} 1\n"));
}

#[test]
fn a_port_that_is_taken_is_named() {
    let stage = Stage::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let (_, stderr) = ended(stage.command("stat").args(["--listen", &address]), 1);
    assert!(stderr.contains(&address) && stderr.contains("choose a free port"), "{stderr}");
}
