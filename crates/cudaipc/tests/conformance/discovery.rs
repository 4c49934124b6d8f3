//! Finding the streams in folders, and following them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cudaipc::{Address, Change, Delivery, Error, Follower, MemoryKind, Pattern, Publisher};
use cudaipc::{Selector, list_streams};
use cudaipc_soak::{LIMIT, Result};

use crate::scene::{Scene, assert_says};

fn address(path: &Path) -> Address {
    std::path::PathBuf::from_iter(path).to_string_lossy().parse().unwrap()
}

fn bind(path: &Path) -> Result<Publisher> {
    fs::create_dir_all(path.parent().ok_or("it has a folder")?)?;
    Ok(Publisher::bind(&address(path), Default::default())?)
}

fn listed(patterns: &[&Path]) -> Result<Vec<Address>> {
    let patterns = patterns.iter().map(Pattern::new).collect::<cudaipc::Result<Vec<_>>>()?;
    Ok(list_streams(&patterns, LIMIT)?.into_iter().map(|it| it.address).collect())
}

#[test]
#[cfg(unix)]
fn a_listing_has_the_live_streams_and_touches_nothing_else() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let folder = scene.directory();
    scene.remote_producer("")?.kill()?;
    fs::write(folder.join("notes"), "text")?;
    let stranger = std::os::unix::net::UnixListener::bind(folder.join("database"))?;
    stranger.set_nonblocking(true)?;
    let publishers = [bind(&folder.join("b"))?, bind(&folder.join("a"))?];

    assert_eq!(listed(&[folder])?, ["a", "b"].map(|name| address(&folder.join(name))));
    assert!(stranger.accept().is_err(), "another program's socket was connected to");
    assert!(publishers.iter().all(|it| it.subscriber_count() == 0));
    Ok(())
}

#[test]
fn wildcards_match_in_any_part_and_a_stream_is_listed_once() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let at = |name: &str| scene.directory().join(name);
    let names = ["north/cam1", "north/mic1", "south/cam2", "[old]/cam3"];
    let _publishers = names.map(|name| bind(&at(name)).unwrap());
    let cameras = ["north/cam1", "south/cam2"].map(|name| address(&at(name)));
    assert_eq!(listed(&[&at("*th/cam?"), &at("north/cam[0-9]")])?, cameras);
    assert_eq!(listed(&[&at("[old]")])?, [address(&at("[old]/cam3"))]);
    assert_eq!(listed(&[&at("[old]/cam3")])?, [address(&at("[old]/cam3"))]);
    assert_eq!(listed(&[&at("absent/")])?, []);
    Ok(())
}

#[test]
fn a_pattern_that_cannot_work_says_why() {
    for (pattern, reason) in
        [("", "empty"), ("@cam*", "abstract"), ("site/**/cam", "*/"), ("cam[", "[[]")]
    {
        assert_says(Pattern::new(pattern), &[reason]);
    }
}

#[test]
fn a_frozen_publisher_is_listed_as_one_that_does_not_answer() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let producer = scene.remote_producer("")?;
    producer.freeze()?;
    let streams = list_streams(&[Pattern::folder(scene.directory())], Duration::from_millis(20))?;
    assert!(matches!(&streams[..], [only] if matches!(only.status, Err(Error::Timeout))));
    Ok(())
}

#[test]
fn a_follower_sees_publishers_start_stop_restart_and_die() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let here = || scene.address.clone();
    let producer = scene.producer(Delivery::Latest)?;
    let mut follower = Follower::new(vec![Pattern::folder(scene.directory())])?;
    assert_eq!(follower.recv(Some(LIMIT))?, Change::Appeared(here()));
    assert_eq!(follower.try_recv()?, None);

    drop(producer);
    let producer = scene.remote_producer("")?;
    assert_eq!(follower.recv(Some(LIMIT))?, Change::Gone(here()));
    assert_eq!(follower.recv(Some(LIMIT))?, Change::Appeared(here()));
    producer.kill()?;
    assert_eq!(follower.recv(Some(LIMIT))?, Change::Gone(here()));

    follower.interrupter().set(true);
    assert!(matches!(follower.recv(None), Err(Error::Interrupted)));
    Ok(())
}

#[test]
fn a_selector_wakes_for_a_stream_in_a_folder_that_is_made_later() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let at = |name: &str| scene.directory().join(name);
    let mut follower = Follower::new(vec![Pattern::new(at("site/*/cam*"))?])?;
    assert_eq!(follower.try_recv()?, None);
    let _publishers = [bind(&at("site/gate/mic0"))?, bind(&at("site/gate/cam0"))?];

    let (mut selector, mut change) = (Selector::new()?, None);
    for _ in 0..10 {
        selector.watch_follower(3, &follower)?;
        assert_eq!(selector.next(Some(LIMIT))?, 3);
        change = follower.try_recv()?;
        if change.is_some() {
            break;
        }
    }
    assert_eq!(change, Some(Change::Appeared(address(&at("site/gate/cam0")))));
    assert_eq!(follower.try_recv()?, None);
    Ok(())
}

#[test]
fn a_plain_name_may_turn_out_to_be_a_folder() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let at = |name: &str| scene.directory().join(name);
    let mut follower = Follower::new(vec![Pattern::new(at("north/site"))?])?;
    assert_eq!(follower.try_recv()?, None);
    let _publisher = bind(&at("north/site/cam0"))?;
    assert_eq!(follower.recv(Some(LIMIT))?, Change::Appeared(address(&at("north/site/cam0"))));
    assert_eq!(listed(&[&at("*/site")])?, [address(&at("north/site/cam0"))]);
    Ok(())
}
