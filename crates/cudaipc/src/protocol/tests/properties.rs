//! Random plays, each cut short at every step by the loss of either end.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::pair::{Got, Pair};
use crate::Delivery::{self, Latest, Lossless};
use crate::protocol::lender::Need;

const SUBSCRIBERS: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Move {
    Publish { is_written: bool },
    FinishWriting,
    Wake,
    Announce,
    End,
    Pass(u64),
    Write(usize, usize),
    Read(usize),
    Hear(usize, usize),
    Take(usize),
    Recv(usize),
    Release(usize),
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Finish,
    PublisherStops,
    PublisherDies,
    SubscriberLeaves,
    SubscriberDies,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let (who, bytes) = (|| 0..SUBSCRIBERS, || prop_oneof![1..40usize, Just(usize::MAX)]);
    let one = prop_oneof![
        6 => any::<bool>().prop_map(|is_written| Move::Publish { is_written }),
        2 => Just(Move::FinishWriting),
        2 => Just(Move::Wake),
        2 => prop_oneof![Just(Move::Announce), Just(Move::End)],
        2 => (0..120u64).prop_map(Move::Pass),
        6 => (who(), bytes()).prop_map(|(who, bytes)| Move::Write(who, bytes)),
        3 => who().prop_map(Move::Read),
        3 => (who(), bytes()).prop_map(|(who, bytes)| Move::Hear(who, bytes)),
        2 => who().prop_map(Move::Take),
        3 => who().prop_map(Move::Recv),
        3 => who().prop_map(Move::Release),
    ];
    prop::collection::vec(one, 0..60)
}

#[derive(Clone, Debug)]
struct Cast {
    delivery: Delivery,
    stall_timeout: Option<Duration>,
    /// Each subscriber's window and wish.
    subscribers: [(u32, Delivery); SUBSCRIBERS],
}

fn cast() -> impl Strategy<Value = Cast> {
    let delivery = || prop_oneof![1 => Just(Latest), 2 => Just(Lossless)];
    let stall_timeout = prop::option::weighted(0.3, Just(Duration::from_millis(60)));
    (delivery(), stall_timeout, prop::array::uniform((1..4u32, delivery()))).prop_map(
        |(delivery, stall_timeout, subscribers)| Cast { delivery, stall_timeout, subscribers },
    )
}

struct Play {
    pair: Pair,
    windows: [usize; SUBSCRIBERS],
    /// All that was published, in order.
    script: Vec<Got>,
}

impl Play {
    /// The first subscriber is there from the start, and the other joins when the moves let it.
    fn new(cast: &Cast) -> Self {
        let mut pair = Pair::new(cast.delivery, cast.stall_timeout);
        cast.subscribers.iter().for_each(|&(window, wish)| _ = pair.connect(window, wish));
        pair.exchange(0);
        Self { pair, windows: cast.subscribers.map(|it| it.0 as usize), script: Vec::new() }
    }

    fn make(&mut self, step: Move) {
        let Self { pair, script, .. } = self;
        match step {
            Move::Publish { is_written } if pair.may(Need::Frame) => {
                let sequence = pair.publish_unfinished();
                script.push(Got::Frame(sequence));
                if is_written {
                    pair.finish_writing(sequence);
                }
            }
            Move::Publish { .. } => {}
            Move::FinishWriting => {
                let unwritten = (0..pair.lender.next_sequence()).find(|it| !pair.is_written(*it));
                unwritten.into_iter().for_each(|it| pair.finish_writing(it));
            }
            Move::Wake => pair.lender.wake_subscribers(),
            Move::Announce => {
                pair.announce(&script.len().to_string(), None);
                script.push(Got::Event(script.len().to_string()));
            }
            Move::End => {
                if script.iter().rfind(|it| !matches!(it, Got::Event(_))) != Some(&Got::End) {
                    script.push(Got::End);
                }
                pair.lender.end();
            }
            Move::Pass(time) => pair.now += Duration::from_millis(time),
            Move::Write(who, bytes) => _ = pair.write(who, bytes),
            Move::Read(who) => _ = pair.read(who),
            Move::Hear(who, bytes) => _ = pair.hear(who, bytes),
            Move::Take(who) => _ = pair.take(who),
            Move::Recv(who) => _ = pair.recv(who),
            Move::Release(who) => _ = pair.subscribers[who].release(),
        }
        self.check();
    }

    /// What holds at all times.
    fn check(&self) {
        let in_use = self.pair.in_use();
        for (it, window) in self.pair.subscribers.iter().zip(self.windows) {
            let is_kept = |sequence| in_use.contains(&sequence);
            assert!(it.held.iter().all(|it| is_kept(it.message.sequence)), "freed while on loan");
            assert!(it.frames().iter().all(|it| self.pair.is_written(*it)), "incomplete frame");
            assert!(it.held.len() + it.borrower.queued_frames() as usize <= window + 1);
            let mut script = self.script.iter();
            let mut got = it.got.iter().filter(|got| **got != Got::Goodbye);
            assert!(got.all(|got| script.any(|it| it == got)), "out of order: {:?}", it.got);
        }
        // Beside its window and an ending's extra frame, each has one frame waiting.
        let bound = 1 + self.windows.iter().map(|window| window + 2).sum::<usize>();
        assert!(in_use.len() <= bound, "{in_use:?}");
    }

    fn finish_writing(&mut self) {
        (0..self.pair.lender.next_sequence()).for_each(|it| self.pair.finish_writing(it));
    }

    /// A subscriber that goes on to the end gets the last frame, and accounts for all the others.
    fn check_served(&mut self, who: usize) {
        self.pair.drain(who);
        let (it, stats) = (&self.pair.subscribers[who], self.pair.stats(who).unwrap());
        let (frames, published) = (it.frames(), self.pair.lender.next_sequence());
        assert_eq!(frames.last().copied(), published.checked_sub(1), "starved");
        assert_eq!((it.dropped, 0), (stats.dropped, stats.held));
        if stats.delivery == Lossless {
            assert_eq!(it.dropped, 0);
        }
        if who == 0 {
            assert_eq!(frames.len() as u64 + it.dropped, published);
            assert_eq!(stats.sent, frames.len() as u64);
            let is_due = |got: &&Got| !matches!(got, Got::Frame(it) if !frames.contains(it));
            assert!(it.got.iter().eq(self.script.iter().filter(is_due)), "{:?}", it.got);
        }
    }

    fn meet(mut self, fate: Fate) {
        match fate {
            Fate::Finish => {
                self.finish_writing();
                self.make(Move::End);
                let is_lossless = |pair: &Pair| pair.stats(0).unwrap().delivery == Lossless;
                if self.pair.may(Need::Exit) && is_lossless(&self.pair) {
                    self.pair.is_alive = false;
                    self.pair.drain(0);
                    assert_eq!(
                        self.pair.subscribers[0].frames().len() as u64,
                        self.pair.lender.next_sequence()
                    );
                    return self.check();
                }
                (0..SUBSCRIBERS).for_each(|who| self.check_served(who));
                assert!(self.pair.may(Need::Exit));
            }
            Fate::PublisherStops => {
                self.finish_writing();
                self.pair.lender.close();
                assert_eq!(self.pair.drain(0).last(), Some(&Got::Goodbye));
                self.pair.drain(1);
            }
            Fate::PublisherDies => {
                self.pair.is_alive = false;
                for who in 0..SUBSCRIBERS {
                    self.pair.drain(who);
                    assert_eq!(self.pair.subscribers[who].borrower.queued_frames(), 0, "stuck");
                }
                return self.check();
            }
            Fate::SubscriberLeaves | Fate::SubscriberDies => {
                match fate {
                    Fate::SubscriberLeaves => self.pair.subscribers[0].leave(),
                    _ => self.pair.kill(0),
                }
                self.pair.exchange(0);
                self.check();
                self.finish_writing();
                self.check_served(1);
                assert!(self.pair.may(Need::Frame));
                self.pair.drain(0);
            }
        }
        self.check();
        self.pair.lender.forget_newest();
        self.pair.tidy();
        assert_eq!(self.pair.in_use(), [], "leaked");
        (0..SUBSCRIBERS).for_each(|who| self.pair.kill(who));
        assert_eq!(self.pair.regions_alive(), 0);
    }
}

fn at_every_step(cast: &Cast, moves: &[Move], fate: Fate) {
    for len in 0..=moves.len() {
        let mut play = Play::new(cast);
        moves[..len].iter().for_each(|step| play.make(*step));
        play.meet(fate);
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_stream_that_ends_reaches_everyone_with_its_drops_counted(cast in cast(), moves in moves()) {
        at_every_step(&cast, &moves, Fate::Finish);
    }

    #[test]
    fn a_publisher_that_stops_gets_all_its_memory_back(cast in cast(), moves in moves()) {
        at_every_step(&cast, &moves, Fate::PublisherStops);
    }

    #[test]
    fn a_publisher_that_dies_leaves_nobody_waiting(cast in cast(), moves in moves()) {
        at_every_step(&cast, &moves, Fate::PublisherDies);
    }

    #[test]
    fn a_subscriber_that_leaves_disturbs_no_other(cast in cast(), moves in moves()) {
        at_every_step(&cast, &moves, Fate::SubscriberLeaves);
    }

    #[test]
    fn a_subscriber_that_dies_disturbs_no_other(cast in cast(), moves in moves()) {
        at_every_step(&cast, &moves, Fate::SubscriberDies);
    }
}
