//! Peers in containers of their own, and under other users.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use cudaipc::{Address, MemoryKind};
use cudaipc_soak::{Peer, Result};

use crate::scene::{Scene, assert_says, subscribe};

const PUBLISHER: u32 = 61001;
const MEMBER: u32 = 61002;
const STRANGER: u32 = 61003;
/// The group of the publisher and the member.
const GROUP: u32 = 61000;

/// A scene whose directory every user can write, with a copy of this program in it.
fn shared_scene(kind: MemoryKind) -> Result<Scene> {
    let scene = Scene::new(kind)?;
    fs::set_permissions(scene.directory(), Permissions::from_mode(0o1777))?;
    // In another process, since a file that any child of ours has open for writing cannot run.
    let mut install = Command::new("install");
    install.arg(std::env::current_exe()?).arg(scene.directory().join("peer"));
    assert!(install.status()?.success());
    Ok(scene)
}

/// A peer that is PID 1 of new PID, IPC and mount namespaces and of `more`, with its own `/dev/shm`.
/// It runs `prepare` first, as root, with the scene's directory as its working directory.
fn contain(
    scene: &Scene,
    uid: u32,
    address: &Address,
    more: &[&str],
    prepare: &str,
) -> Result<Peer> {
    let groups = if uid == STRANGER { uid } else { GROUP };
    let mut command = Command::new("unshare");
    command.args(["--pid", "--ipc", "--mount", "--mount-proc", "--kill-child"]).args(more);
    command.current_dir(scene.directory()).args(["sh", "-ec"]).arg(format!(
        "mount -t tmpfs tmpfs /dev/shm; {prepare}
         exec setpriv --reuid {uid} --regid {uid} --groups {groups} ./peer"
    ));
    let mut peer = Peer::start_with(command, address)?;
    let identity = peer.ask("identity")?;
    assert_eq!((identity.number("pid")?, identity.number("uid")?), (1, uid.into()));
    Ok(peer)
}

fn container(scene: &Scene, uid: u32) -> Result<Peer> {
    contain(scene, uid, &scene.address, &["--net"], "")
}

fn frames_cross_between_containers_and_users(kind: MemoryKind) -> Result {
    let scene = shared_scene(kind)?;
    let (mut producer, mut consumer) = (container(&scene, PUBLISHER)?, container(&scene, MEMBER)?);
    producer.ask(&format!("bind memory={kind} delivery=lossless group={GROUP}"))?;
    subscribe(&mut consumer, "")?;
    consumer.tell("take count=40")?;
    producer.ask("publish count=41 delay-ms=2")?;
    let got = consumer.reply()?;
    if kind == MemoryKind::Legacy && got.text("memory") == Some("host") {
        assert!(got.text("notices").is_some_and(|it| it.contains("between containers or users")));
    } else {
        assert_eq!(got.text("memory"), Some(kind.name()));
    }
    assert_eq!(producer.ask("sent")?.number("fenced")? > 0, kind.is_on_gpu());
    consumer.ask("hold")?;
    producer.exit()?;
    consumer.ask("verify")?;
    consumer.exit()
}

#[test]
#[ignore = "needs root"]
fn host_frames_cross_between_containers_and_users() -> Result {
    frames_cross_between_containers_and_users(MemoryKind::Host)
}

#[test]
#[ignore = "needs a GPU and root"]
fn gpu_mmap_frames_cross_between_containers_and_users() -> Result {
    frames_cross_between_containers_and_users(MemoryKind::Mmap)
}

#[test]
#[ignore = "needs a GPU and root"]
fn gpu_legacy_frames_cross_between_containers_at_least_as_host_memory() -> Result {
    frames_cross_between_containers_and_users(MemoryKind::Legacy)
}

#[test]
#[ignore = "needs a GPU and root"]
fn gpu_pinned_frames_cross_between_containers_and_users() -> Result {
    frames_cross_between_containers_and_users(MemoryKind::Pinned)
}

#[test]
#[ignore = "needs root"]
fn permissions_and_group_admit_the_same_users_at_a_path_and_at_an_abstract_address() -> Result {
    let scene = shared_scene(MemoryKind::Host)?;
    for address in [scene.address.clone(), format!("@{}", scene.address).parse()?] {
        // An abstract address belongs to a network namespace, so they share ours.
        let start = |uid| contain(&scene, uid, &address, &[], "");
        let mut producer = start(PUBLISHER)?;
        for (access, admitted) in [
            (String::new(), &[0, PUBLISHER][..]),
            (format!("group={GROUP}"), &[0, PUBLISHER, MEMBER]),
            (format!("group={GROUP} permissions=0640"), &[0, PUBLISHER]),
            ("permissions=0666".into(), &[0, PUBLISHER, MEMBER, STRANGER]),
        ] {
            producer.ask(&format!("bind {access}"))?;
            producer.ask("publish")?;
            for uid in [0, PUBLISHER, MEMBER, STRANGER] {
                let mut consumer = start(uid)?;
                let outcome = subscribe(&mut consumer, "").and_then(|()| consumer.ask("take"));
                if admitted.contains(&uid) {
                    outcome?;
                } else {
                    assert_says(outcome, &[&format!("uid {uid}"), "may not subscribe", "group="]);
                }
            }
            producer.ask("stop")?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn at_the_default_address_another_users_publisher_must_be_trusted() -> Result {
    let scene = shared_scene(MemoryKind::Host)?;
    // Each has the scene's directory as its /tmp, or does not start.
    let start = |uid| contain(&scene, uid, &Address::default(), &["--net"], "mount --bind . /tmp");
    let (mut producer, mut consumer) = (start(PUBLISHER)?, start(MEMBER)?);
    producer.ask("bind permissions=0666")?;
    assert!(scene.directory().join("gst.cuda.ipc").exists());

    let refusal = [&format!("uid {PUBLISHER}"), "not trusted", "Put that uid in trusted-users"];
    assert_says(subscribe(&mut consumer, ""), &refusal);
    assert_says(subscribe(&mut consumer, &format!("trust={STRANGER}")), &refusal);
    subscribe(&mut consumer, &format!("trust={STRANGER},{PUBLISHER}"))?;
    subscribe(&mut consumer, "trust=*")?;
    subscribe(&mut start(PUBLISHER)?, "")?;

    producer.exit()?;
    let mut root = start(0)?;
    root.ask("bind permissions=0666")?;
    subscribe(&mut consumer, "")
}

#[test]
#[ignore = "needs root"]
fn another_users_socket_is_left_alone_and_a_foreign_group_is_an_error() -> Result {
    let scene = shared_scene(MemoryKind::Host)?;
    let (mut owner, mut other) = (container(&scene, PUBLISHER)?, container(&scene, STRANGER)?);
    assert_says(other.ask(&format!("bind group={GROUP}")), &["a group of this user"]);
    owner.ask("bind")?;
    assert_says(other.ask("bind"), &[&scene.address.to_string(), "other user"]);
    subscribe(&mut container(&scene, PUBLISHER)?, "")
}
