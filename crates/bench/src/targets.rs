//! The targets, and whether a run meets them. One whose figures are missing is left out.

use serde::{Deserialize, Serialize};

use crate::message::Transport::{
    self, Baseline, Cudaipc, CudaipcGated, Floor, FloorGated, Shmsink, Unixfdsink,
};
use crate::report::{Report, number};
use crate::scenarios::{MANY_FPS, SIZES};

const P50: &str = "handoff_p50_us";
const P99: &str = "handoff_p99_us";
const USABLE: &str = "usable_p50_us";
/// One 1080p NV12 frame.
const FRAME_MIB: f64 = 1920.0 * 1080.0 * 1.5 / (1 << 20) as f64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Target {
    pub measure: String,
    pub target: String,
    pub result: String,
    pub met: bool,
}

struct Judge<'a> {
    report: &'a Report,
    targets: Vec<Target>,
}

pub fn judge(report: &Report) -> Vec<Target> {
    let mut it = Judge { report, targets: Vec::new() };
    for (case, beside) in [("loaded-1", "one busy process"), ("loaded-2", "two busy processes")] {
        let measure = format!("Usable p50 beside {beside}, wait-on=gpu");
        it.below_nvcodec(&measure, (case, CudaipcGated), USABLE, 2.3);
        it.near(&measure, (case, CudaipcGated), USABLE, FloorGated, 1.15);
    }
    let waiting = "Consumer's CPU beside one busy process, wait-on=gpu";
    it.near(waiting, ("loaded-cpu", CudaipcGated), "consumer_cpu_us", Cudaipc, 1.0);
    let gated = ("being-written", CudaipcGated);
    it.below_nvcodec("Handoff p50, still being written, wait-on=gpu", gated, P50, 5.0);
    it.near("Handoff p50, frame complete", ("complete", Cudaipc), P50, Floor, 1.5);
    it.near("Handoff p99, frame complete", ("complete", Cudaipc), P99, Floor, 2.0);
    for (case, frame) in [("complete", "frame complete"), ("being-written", "still being written")]
    {
        it.near(&format!("Handoff p50, {frame}"), (case, Cudaipc), P50, Baseline, 1.1);
        it.below_nvcodec(&format!("Usable p50, {frame}"), (case, Cudaipc), USABLE, 2.0);
    }
    it.below_nvcodec("CPU per frame, both ends", ("cpu", Cudaipc), "cpu_us", 4.0);
    it.rate("Frames/s, 1 consumer", "rate-1");
    it.rate("Frames/s, each of 8 consumers", "rate-8");
    it.sizes();
    it.decode("Decoding to 1 consumer", "decode-1");
    it.decode("Decoding to 8 consumers", "decode-8");
    it.scale("64 streams to 4 processes", ("streams-6", 6.0), ("streams-64", 64.0));
    it.scale("1 stream to 32 subscribers", ("subscribers-3", 3.0), ("subscribers-32", 32.0));
    it.consumer_memory();
    it.shrinking();
    it.near("Host memory, handoff p50", ("host-latency", Cudaipc), P50, Shmsink, 1.0);
    it.host_rate("Host memory, frames/s", "host-rate", Shmsink);
    for peer in [Shmsink, Unixfdsink] {
        it.host_rate("Buffers of 1 KiB per second", "media-1k", peer);
        it.host_rate("Buffers of 100 KiB per second", "media-100k", peer);
    }
    it.near("Host memory, handoff p50", ("host-latency", Cudaipc), P50, Baseline, 1.1);
    for (measure, case) in [
        ("Frames/s, 1 consumer", "rate-1"),
        ("Frames/s, each of 8 consumers", "rate-8"),
        ("Host memory, frames/s", "host-rate"),
    ] {
        it.rate_of_baseline(measure, case);
    }
    for way in Transport::WAYS_TO_WAIT {
        it.many_streams(way);
        it.idle_streams("silent", way);
        it.idle_streams("absent", way);
    }
    it.fence();
    it.steady_state();
    it.targets
}

impl Judge<'_> {
    fn ours(&self, case: &str, name: &str) -> Option<f64> {
        self.report.figure(case, Cudaipc, name)
    }

    fn nvcodec(&self, case: &str, name: &str) -> impl Iterator<Item = f64> {
        Transport::NVCODEC.into_iter().filter_map(move |mode| self.report.figure(case, mode, name))
    }

    fn add(&mut self, measure: &str, target: &str, result: String, met: bool) -> Option<()> {
        self.targets.push(Target { measure: measure.into(), target: target.into(), result, met });
        Some(())
    }

    fn below_nvcodec(
        &mut self,
        measure: &str,
        (case, way): (&str, Transport),
        name: &str,
        times: f64,
    ) -> Option<()> {
        let (ours, best) =
            (self.report.figure(case, way, name)?, self.nvcodec(case, name).reduce(f64::min)?);
        let result = format!("{:.1}× ({} against {} µs)", best / ours, number(ours), number(best));
        self.add(measure, &format!("{times}× lower than nvcodec"), result, best >= ours * times)
    }

    fn near(
        &mut self,
        measure: &str,
        (case, way): (&str, Transport),
        name: &str,
        to: Transport,
        times: f64,
    ) -> Option<()> {
        let (ours, peer) =
            (self.report.figure(case, way, name)?, self.report.figure(case, to, name)?);
        let result = format!("{:.2}× ({} against {} µs)", ours / peer, number(ours), number(peer));
        self.add(measure, &format!("within {times}× {}", to.label()), result, ours <= peer * times)
    }

    /// Our rate against a peer's, which counts only if we dropped nothing.
    fn faster(&mut self, measure: &str, case: &str, peer: (&str, f64), times: f64) -> Option<()> {
        let (ours, dropped) = (self.ours(case, "fps")?, self.ours(case, "dropped")?);
        let (name, theirs) = peer;
        let (ratio, rates) = (ours / theirs, [ours, theirs].map(number).join(" against "));
        let result = format!("{ratio:.2}× ({rates}), {dropped} dropped");
        let met = ratio >= times && dropped == 0.0;
        self.add(measure, &format!("{times}× {name}, no drop"), result, met)
    }

    fn rate(&mut self, measure: &str, case: &str) -> Option<()> {
        let best = self.nvcodec(case, "fps").reduce(f64::max)?;
        self.faster(measure, case, ("nvcodec", best), 30.0)
    }

    fn decode(&mut self, measure: &str, case: &str) -> Option<()> {
        let alone = self.report.figure("decode-1", Transport::None, "fps")?;
        self.faster(measure, case, ("the decoder alone", alone), 0.97)
    }

    fn host_rate(&mut self, measure: &str, case: &str, peer: Transport) -> Option<()> {
        let theirs = self.report.figure(case, peer, "fps")?;
        self.faster(measure, case, (peer.label(), theirs), 1.0)
    }

    fn rate_of_baseline(&mut self, measure: &str, case: &str) -> Option<()> {
        let theirs = self.report.figure(case, Baseline, "fps")?;
        self.faster(measure, case, ("baseline", theirs), 0.8)
    }

    fn many_streams(&mut self, way: Transport) -> Option<()> {
        let figure = |case, name| self.report.figure(case, way, name);
        let few = figure("many-64", "consumer_cpu_us")?;
        let many = figure("many-640", "consumer_cpu_us")?;
        let share = 100.0 * figure("many-640", "fps")? / f64::from(640 * MANY_FPS);
        let (ratio, costs) = (many / few, [many, few].map(number).join(" against "));
        let result = format!("{ratio:.2}× ({costs} µs), {share:.0}% of the rate");
        let measure = format!("Consumer's CPU per frame at 640 streams, {}", way.label());
        let met = ratio <= 1.5 && share >= 95.0;
        self.add(&measure, "within 1.5× that at 64, at the full rate", result, met)
    }

    fn idle_streams(&mut self, kind: &str, way: Transport) -> Option<()> {
        let share = self.report.figure(&format!("{kind}-640"), way, "consumer_core_percent")?;
        let measure = format!("Consumer's CPU for 640 {kind} streams, {}", way.label());
        self.add(&measure, "under 3% of a core", format!("{share:.1}%"), share < 3.0)
    }

    fn sizes(&mut self) -> Option<()> {
        let all: Vec<f64> = SIZES.iter().map(|it| self.ours(it.0, P50)).collect::<Option<_>>()?;
        let low = all.iter().copied().reduce(f64::min)?;
        let high = all.iter().copied().reduce(f64::max)?;
        let spread = 100.0 * (high / low - 1.0);
        let result = format!("{spread:.0}% ({} to {} µs)", number(low), number(high));
        self.add("Handoff p50, 360p to 8K", "varies by under 20%", result, spread < 20.0)
    }

    fn scale(&mut self, measure: &str, small: (&str, f64), large: (&str, f64)) -> Option<()> {
        let cores = |case| Some(self.ours(case, "cpu_us")? * self.ours(case, "fps")?);
        let memory = |case| Some(self.ours(case, "gpu_mib")? + self.ours(case, "heap_mib")?);
        let cpu = cores(large.0)? / cores(small.0)?;
        let memory = memory(large.0)? / memory(small.0)?;
        let (dropped, linear) = (self.ours(large.0, "dropped")?, large.1 / small.1);
        let target = format!("no drop; CPU and memory at most {linear:.1}× those of {}", small.1);
        let result = format!("{dropped} dropped; CPU {cpu:.1}×, memory {memory:.1}×");
        // Judged to the digit that is shown, since growth that is exactly linear must pass.
        let is_linear = (cpu.max(memory) * 10.0).round() <= (linear * 10.0).round();
        self.add(measure, &target, result, dropped == 0.0 && is_linear)
    }

    fn consumer_memory(&mut self) -> Option<()> {
        let added = self.ours("memory-8", "consumer_gpu_mib")?;
        let result = number(added) + " MiB";
        self.add("GPU memory that a consumer adds", "no frame (3 MiB)", result, added < FRAME_MIB)
    }

    fn shrinking(&mut self) -> Option<()> {
        let figure = |name| self.ours("memory-burst", name);
        let (peak, after, time) = (figure("peak_gpu_mib")?, figure("gpu_mib")?, figure("after_s")?);
        let result = format!("{} to {} MiB in {time:.1} s", number(peak), number(after));
        let met = peak > 0.0 && after <= peak / 4.0;
        self.add("A pool after a burst of 32", "shrinks to a quarter", result, met)
    }

    fn fence(&mut self) -> Option<()> {
        let share = self.ours("fence-1ms", "consumer_core_percent")?;
        let cpu = self.ours("fence-1ms", "consumer_cpu_us")?;
        let result = format!("{} µs a frame, {share:.1}% of a core", number(cpu));
        let measure = "CPU of each of 8 subscribers, 1 ms of GPU work";
        self.add(measure, "under a quarter of the wait", result, cpu < 250.0)
    }

    fn steady_state(&mut self) -> Option<()> {
        let figure = |name| self.ours("calls", name);
        let ioctls = figure("producer_ioctls")? + figure("consumer_ioctls")?;
        let copied = figure("copied")?;
        let result = format!("{} ioctls a frame, {copied} copies", number(ioctls));
        let met = ioctls == 0.0 && copied == 0.0;
        self.add("Steady state", "no GPU allocation, mapping or copy", result, met)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Transport::{NvcodecLegacyCopy, NvcodecMmap};
    use crate::report::Outcome;

    fn verdicts(case: &str, results: &[(Transport, &[(&str, f64)])]) -> Vec<bool> {
        let outcome = |&(transport, figures): &(_, &[(&str, f64)])| Outcome {
            figures: figures.iter().map(|&(name, value)| (name.into(), value)).collect(),
            ..Outcome::new(case, transport)
        };
        let report = Report { results: results.iter().map(outcome).collect(), ..Report::default() };
        judge(&report).iter().map(|target| target.met).collect()
    }

    #[test]
    fn we_are_held_against_the_best_of_nvcodecs_modes() {
        let ours = (CudaipcGated, &[(P50, 50.0)][..]);
        let (slow, fast) =
            ((NvcodecLegacyCopy, &[(P50, 400.0)][..]), (NvcodecMmap, &[(P50, 200.0)][..]));
        assert_eq!(verdicts("being-written", &[ours, slow]), [true]);
        assert_eq!(verdicts("being-written", &[ours, slow, fast]), [false]);
    }

    #[test]
    fn a_rate_does_not_count_if_a_frame_was_dropped() {
        let peer = (NvcodecMmap, &[("fps", 1.0)][..]);
        let with = |dropped| {
            verdicts("rate-1", &[(Cudaipc, &[("fps", 99.0), ("dropped", dropped)]), peer])
        };
        assert_eq!((with(0.0), with(1.0)), (vec![true], vec![false]));
    }

    #[test]
    fn a_target_with_no_peer_to_compare_with_is_not_called_met() {
        assert_eq!(verdicts("complete", &[(Cudaipc, &[(P50, 1.0)])]), [false; 0]);
    }
}
