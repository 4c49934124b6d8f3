//! What only Windows has: named pipes, the files beside them, and handles that are pushed to peers.

use std::fs;

use cudaipc::{Access, Address, Delivery, Error, MemoryKind, Pattern, Publisher, PublisherOptions};
use cudaipc::{Event, Item, Selector, Subscriber, Trust, list_streams};
use cudaipc_soak::{LIMIT, Peer, Result, ensure, eventually, until};

use crate::scene::{Scene, assert_says, pass, subscribe};

#[path = "../../src/os/windows/records.rs"]
#[allow(dead_code, reason = "the other tests reach the rest through pipes")]
mod records;

fn scene() -> Result<Scene> {
    Scene::new(MemoryKind::Host)
}

fn bind(address: &Address) -> cudaipc::Result<Publisher> {
    Publisher::bind(address, PublisherOptions::default())
}

fn handles(peer: &mut Peer) -> Result<u64> {
    peer.ask("handles")?.number("count")
}

#[test]
fn neither_a_kill_nor_a_stop_leaves_anything_behind() -> Result {
    let scene = scene()?;
    let producer = scene.remote_producer("")?;
    assert!(fs::remove_file(scene.socket()).is_err());
    producer.kill()?;
    until("the file is gone", || !scene.socket().exists())?;
    let mut producer = scene.producer(Delivery::Latest)?;
    producer.publish(1)?;
    scene.consumer()?.frame()?;
    drop(producer);
    assert_eq!(scene.directory().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn a_file_that_outlasted_the_machine_is_no_stream_and_is_taken_over() -> Result {
    let scene = scene()?;
    let contents = bind(&scene.address).map(|_publisher| fs::read(scene.socket()))??;
    fs::write(scene.socket(), contents)?;
    assert!(list_streams(&[Pattern::folder(scene.directory())], LIMIT)?.is_empty());
    let _publisher = bind(&scene.address)?;
    scene.consumer().map(drop)
}

#[test]
fn a_live_publisher_keeps_its_address_in_any_spelling_even_while_frozen() -> Result {
    let scene = scene()?;
    let mut producer = scene.remote_producer("")?;
    producer.freeze()?;
    let text = scene.address.to_string();
    for spelling in [text.to_uppercase(), text.replace('\\', "/"), format!(r"{text}\..\socket")] {
        assert_says(bind(&spelling.parse()?), &[&spelling, "in use"]);
    }
    producer.resume()?;
    producer.ask("publish")?;
    scene.consumer()?.frame().map(drop)
}

#[test]
fn exactly_one_of_many_publishers_gets_an_address() -> Result {
    let scene = scene()?;
    let mut rivals = (0..6).map(|_| scene.peer()).collect::<Result<Vec<_>>>()?;
    rivals.iter_mut().try_for_each(|rival| rival.tell("bind"))?;
    assert_eq!(rivals.iter_mut().flat_map(Peer::reply).count(), 1);
    scene.consumer().map(drop)
}

#[test]
fn a_file_or_a_directory_is_left_alone() -> Result {
    let (file, directory) = (scene()?, scene()?);
    fs::write(file.socket(), "precious")?;
    fs::create_dir(directory.socket())?;
    for scene in [&file, &directory] {
        assert_says(bind(&scene.address), &[&scene.address.to_string(), "not a stream"]);
    }
    assert_eq!(fs::read_to_string(file.socket())?, "precious");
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
    eventually(|| Ok(bind(&scene.address).map(drop)?))
}

#[test]
fn a_plain_name_is_in_the_default_folder_where_a_listing_finds_it() -> Result {
    let name = format!("listed-{}", std::process::id());
    let address: Address = name.parse()?;
    let _publisher = bind(&address)?;
    let by_name = [format!("{name}*"), format!("/tmp/{name}*")].map(|it| Pattern::new(it).unwrap());
    for pattern in by_name.into_iter().chain(Pattern::defaults()) {
        let streams = list_streams(std::slice::from_ref(&pattern), LIMIT)?;
        assert!(streams.iter().any(|it| it.address == address), "{pattern}: {streams:?}");
    }
    Ok(())
}

#[test]
fn each_form_of_an_address_leads_to_the_documented_pipe() -> Result {
    let _publisher = bind(&r"\\.\pipe\Cam0".parse()?)?;
    assert_says(bind(&"@cam0".parse()?), &["in use"]);
    fs::File::open(r"\\.\pipe\cudaipc-4aebf6806b390322")?;
    let full = format!(r"{}\cudaipc\cam0", std::env::var("LOCALAPPDATA")?);
    for short in ["cam0", "/tmp/cam0", r"\TMP\cam0"] {
        assert_eq!(short.parse::<Address>()?.as_str(), full);
    }
    assert_eq!("./cam0".parse::<Address>()?.as_str(), "./cam0");
    Ok(())
}

#[test]
fn a_publisher_knows_the_process_of_each_subscriber() -> Result {
    let scene = scene()?;
    let producer = scene.producer(Delivery::Latest)?;
    let consumer = scene.remote_consumer("")?;
    let peer = &producer.publisher.stats().subscribers[0].peer;
    assert_eq!(peer.pid, consumer.pid());
    assert!(peer.name.starts_with("conformance"), "{}", peer.name);
    Ok(())
}

#[test]
fn bad_addresses_and_other_users_are_refused_with_a_remedy() -> Result {
    let scene = scene()?;
    let absent = scene.directory().join(r"absent\cam0").to_string_lossy().parse()?;
    assert_says(bind(&absent), &["directory does not exist"]);
    assert_says(bind(&"cam<0>".parse()?), &["a name that a file may have"]);
    assert_says("C:streamscam0".parse::<Address>(), &["C:streamscam0", "drops backslashes"]);
    for (text, cause) in [
        ("/tmp/cam:0", "a colon"),
        ("AUX", "a device"),
        ("C:/streams/com1.sock", "a device"),
        (r"\.pipecam0", "drops backslashes"),
        (r"\\.\pipe\", "names no pipe"),
    ] {
        assert_says(text.parse::<Address>(), &[cause]);
    }
    for text in ["@aux", "@cam:0", r"\\.\pipe\cam:0", "aux0", "com10"] {
        text.parse::<Address>()?;
    }
    assert_says("someone".parse::<Trust>(), &["'someone'", "the same user"]);
    let options =
        PublisherOptions { access: Access::parse(Some("0666"), None)?, ..Default::default() };
    assert_says(Publisher::bind(&scene.address, options), &["permissions", "the same user"]);
    assert_eq!(scene.directory().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn a_stream_outlives_the_threads_that_opened_its_ends() -> Result {
    let scene = scene()?;
    let mut producer =
        std::thread::scope(|it| it.spawn(|| scene.producer(Delivery::Lossless)).join().unwrap())?;
    let mut consumer = std::thread::scope(|it| it.spawn(|| scene.consumer()).join().unwrap())?;
    producer.publish(3)?;
    consumer.frames(3).map(drop)
}

#[test]
fn one_selector_serves_more_subscribers_than_windows_waits_for() -> Result {
    let scenes = [scene()?, scene()?];
    let mut producers = [scenes[0].remote_producer("")?, scenes[1].remote_producer("")?];
    producers.iter_mut().try_for_each(|it| it.ask("publish").map(drop))?;
    let new = |key: usize| Subscriber::new(&scenes[key % 2].address, Default::default());
    let mut subscribers = (0..80).map(new).collect::<cudaipc::Result<Vec<_>>>()?;
    let mut selector = Selector::new()?;
    subscribers.iter().enumerate().try_for_each(|(key, it)| selector.watch(key, it))?;
    while subscribers.iter().any(|it| it.stats().received == 0) {
        let key = selector.next(Some(LIMIT))?;
        subscribers[key].try_recv()?;
        selector.watch(key, &subscribers[key])?;
    }
    Ok(())
}

#[test]
fn messages_that_overfill_the_pipe_arrive_whole_and_in_order() -> Result {
    let scene = scene()?;
    let producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.consumer()?;
    let event = |n: u32| Event {
        name: "large".into(),
        body: n.to_string().repeat(400_000),
        sticky_key: None,
    };
    (0..3).try_for_each(|n| producer.publisher.send_event(event(n)))?;
    for n in 0..3 {
        assert!(matches!(consumer.poll(LIMIT)?, Some(Item::Event(got)) if got == event(n)));
    }
    Ok(())
}

#[test]
fn handles_that_were_pushed_and_never_read_are_closed() -> Result {
    let scene = scene()?;
    let mut producer = scene.producer(Delivery::Latest)?;
    let mut consumer = scene.remote_consumer("")?;
    pass(&mut producer, &mut consumer, 1)?;
    consumer.ask("leave")?;
    let before = handles(&mut consumer)?;
    subscribe(&mut consumer, "window=64")?;
    producer.publish(60)?;
    assert!(handles(&mut consumer)? >= before + 50);
    consumer.ask("leave")?;
    eventually(|| {
        let after = handles(&mut consumer)?;
        ensure!(after <= before, "it had {before} handles, and now has {after}");
        Ok(())
    })
}

#[test]
fn a_publisher_keeps_no_handle_of_subscribers_that_were_killed() -> Result {
    let scene = scene()?;
    let mut producer = scene.remote_producer("")?;
    producer.ask("publish")?;
    let visit = || {
        let mut consumer = scene.remote_consumer("")?;
        consumer.ask("hold")?;
        consumer.kill()
    };
    visit()?;
    let before = handles(&mut producer)?;
    (0..5).try_for_each(|_| visit())?;
    eventually(|| {
        let after = handles(&mut producer)?;
        ensure!(after <= before, "it had {before} handles, and now has {after}");
        Ok(())
    })
}

#[test]
fn each_handle_comes_with_its_own_bytes_however_the_records_are_cut() {
    let records = [("ab", 0), ("cd", 4), ("e", 0), ("fg", 8), ("", 0), ("late", 12)];
    let stream = records.map(|(text, handle)| records::encode(text.as_bytes(), handle)).concat();
    for size in 1..=stream.len() {
        let (mut decoder, mut into) = (records::Decoder::default(), [0; 16]);
        stream.chunks(size).for_each(|part| decoder.push(part));
        assert!(decoder.has_ended);
        assert_eq!(decoder.take(&mut into[..2]), (2, None));
        assert_eq!(decoder.take(&mut into[2..]), (3, Some(4)));
        assert_eq!(decoder.take(&mut into[5..]), (2, Some(8)));
        assert_eq!(decoder.take(&mut into[7..]), (0, None));
        assert_eq!(&into[..7], b"abcdefg");
    }
}
