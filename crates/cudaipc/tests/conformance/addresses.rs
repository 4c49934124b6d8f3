//! Claiming an address, and what is left there.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::process::Command;

use cudaipc::{Access, Address, Delivery, Error, MemoryKind, Publisher, PublisherOptions};
use cudaipc::{Subscriber, SubscriberOptions, Trust};
use cudaipc_soak::{LIMIT, Peer, Result};

use crate::scene::{Scene, assert_says};

fn scene() -> Result<Scene> {
    Scene::new(MemoryKind::Host)
}

fn bind(address: &Address) -> cudaipc::Result<Publisher> {
    Publisher::bind(address, PublisherOptions::default())
}

#[test]
fn a_stale_socket_is_taken_over_and_a_clean_stop_leaves_nothing() -> Result {
    let scene = scene()?;
    scene.remote_producer("")?.kill()?;
    assert!(scene.socket().exists());
    let mut producer = scene.producer(Delivery::Latest)?;
    producer.publish(1)?;
    scene.consumer()?.frame()?;
    drop(producer);
    assert_eq!(scene.directory().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn a_live_publisher_keeps_its_address_even_while_frozen() -> Result {
    let scene = scene()?;
    let mut producer = scene.remote_producer("")?;
    producer.freeze()?;
    assert_says(bind(&scene.address), &[&scene.address.to_string(), "in use"]);
    producer.resume()?;
    producer.ask("publish")?;
    scene.consumer()?.frame().map(drop)
}

#[test]
fn exactly_one_of_many_publishers_takes_over_a_stale_socket() -> Result {
    let scene = scene()?;
    scene.remote_producer("")?.kill()?;
    let mut rivals = (0..6).map(|_| scene.peer()).collect::<Result<Vec<_>>>()?;
    rivals.iter_mut().try_for_each(|rival| rival.tell("bind"))?;
    assert_eq!(rivals.iter_mut().flat_map(Peer::reply).count(), 1);
    scene.consumer().map(drop)
}

#[test]
fn another_programs_live_socket_is_left_alone() -> Result {
    let (stream, datagram) = (scene()?, scene()?);
    let _live = (UnixListener::bind(stream.socket())?, UnixDatagram::bind(datagram.socket())?);
    for scene in [&stream, &datagram] {
        assert_says(bind(&scene.address), &[&scene.address.to_string(), "in use"]);
        assert_eq!(scene.directory().read_dir()?.count(), 1);
    }
    UnixStream::connect(stream.socket())?;
    Ok(UnixDatagram::unbound()?.connect(datagram.socket())?)
}

#[test]
fn a_file_a_directory_or_a_link_is_left_alone() -> Result {
    let (file, directory, link) = (scene()?, scene()?, scene()?);
    fs::write(file.socket(), "precious")?;
    fs::create_dir(directory.socket())?;
    std::os::unix::fs::symlink(file.socket(), link.socket())?;
    for scene in [&file, &directory, &link] {
        assert_says(bind(&scene.address), &[&scene.address.to_string(), "not a socket"]);
        assert_eq!(scene.directory().read_dir()?.count(), 1);
    }
    assert_eq!(fs::read_to_string(link.socket())?, "precious");
    Ok(())
}

#[test]
fn a_stop_spares_files_that_are_not_the_publishers_own() -> Result {
    let scene = scene()?;
    let lock = scene.socket().with_extension("lock");
    fs::write(&lock, "precious")?;
    let publisher = bind(&scene.address)?;
    fs::remove_file(scene.socket())?;
    fs::write(scene.socket(), "newer")?;
    drop(publisher);
    assert_eq!(fs::read_to_string(lock)?, "precious");
    assert_eq!(fs::read_to_string(scene.socket())?, "newer");
    Ok(())
}

#[test]
fn the_socket_is_private_whatever_the_umask_unless_it_is_widened() -> Result {
    let scene = scene()?;
    let mut command = Command::new("sh");
    command.args(["-c", r#"umask 0; exec "$0""#]).arg(std::env::current_exe()?);
    let mut producer = Peer::start_with(command, &scene.address)?;
    let gid = rustix::process::getegid().as_raw();
    let group = format!("group={gid}");
    for (access, mode) in [("", 0o600), (&group, 0o660), ("permissions=0666", 0o666)] {
        producer.ask(&format!("bind {access}"))?;
        let socket = fs::metadata(scene.socket())?;
        assert_eq!((socket.permissions().mode() & 0o7777, socket.gid()), (mode, gid));
        producer.ask("stop")?;
    }
    Ok(())
}

#[test]
fn an_abstract_address_needs_no_file_and_is_free_once_its_publisher_dies() -> Result {
    let mut scene = scene()?;
    scene.address = format!("@{}", scene.address).parse()?;
    let mut producer = scene.remote_producer("")?;
    producer.ask("publish")?;
    scene.consumer()?.frame()?;
    assert_eq!(scene.directory().read_dir()?.count(), 0);
    assert!(matches!(bind(&scene.address), Err(Error::AddressInUse(_))));
    producer.kill()?;
    Ok(bind(&scene.address).map(drop)?)
}

#[test]
fn a_publisher_knows_the_process_and_the_user_of_each_subscriber() -> Result {
    let scene = scene()?;
    let producer = scene.producer(Delivery::Latest)?;
    let consumer = scene.remote_consumer("name=\x1b[2Jviewer")?;
    let peer = &producer.publisher.stats().subscribers[0].peer;
    assert_eq!((peer.pid, peer.uid), (consumer.pid(), rustix::process::geteuid().as_raw()));
    assert_eq!(peer.name, "\\u{1b}[2Jviewer");
    Ok(())
}

#[test]
fn a_subscriber_gives_up_after_its_connection_timeout() -> Result {
    let scene = scene()?;
    let options =
        SubscriberOptions { connection_timeout: Some(LIMIT / 1000), ..Default::default() };
    let outcome = Subscriber::new(&scene.address, options)?.next_frame(Some(LIMIT));
    assert_says(outcome, &["no publisher appeared", &scene.address.to_string()]);
    Ok(())
}

#[test]
fn bad_addresses_and_access_settings_name_their_remedy() -> Result {
    let scene = scene()?;
    assert_says("@".parse::<Address>(), &["empty", "give a path"]);
    assert_says("a\0b".parse::<Address>(), &["NUL", "@name"]);
    assert_says("x".repeat(108).parse::<Address>(), &["108 bytes", "shorter"]);
    assert_says(bind(&format!("{}/below", scene.address).parse()?), &["directory does not exist"]);
    assert_says(Access::parse(Some("rw"), None), &["'rw'", "0660"]);
    assert_says(Access::parse(Some("4755"), None), &["'4755'", "0660"]);
    assert_says("no such user".parse::<Trust>(), &["'no such user'", "/etc/passwd"]);
    let access = Access::parse(None, Some("no such group"))?;
    let outcome =
        Publisher::bind(&scene.address, PublisherOptions { access, ..Default::default() });
    assert_says(outcome, &["'no such group'", "/etc/group"]);
    assert_eq!(scene.directory().read_dir()?.count(), 0);
    Ok(())
}
