//! The last hour of an agent's queue depth and delivery rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;

pub const LONGEST: Duration = Duration::from_secs(3600);
const POINTS: u32 = 100;
/// The present rate is the mean of this long.
const PRESENT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    depth: u64,
    /// Never falls, though the agent's own count starts again with the agent.
    delivered: u64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Point {
    depth: u64,
    /// Messages delivered a second.
    rate: f64,
}

#[derive(Default)]
pub struct Chart {
    samples: VecDeque<Sample>,
    /// The agent's process and its count, at the last sample.
    counter: (Option<u32>, u64),
}

impl Chart {
    pub fn add(&mut self, at: Instant, depth: u64, process: Option<u32>, count: u64) {
        let (old_process, old_count) = std::mem::replace(&mut self.counter, (process, count));
        let more = if process == old_process { count.saturating_sub(old_count) } else { count };
        let delivered = self.samples.back().map_or(0, |last| last.delivered + more);
        self.samples.push_back(Sample { at, depth, delivered });
        while self.samples.pop_front_if(|first| at - first.at > LONGEST).is_some() {}
    }

    pub fn rate(&self, now: Instant) -> f64 {
        self.point(now, PRESENT, Duration::ZERO).map_or(0.0, |point| point.rate)
    }

    /// Oldest first, with `None` where the agent was not seen. The periods are fixed in time, so that
    /// the line moves along and keeps its shape.
    pub fn points(&self, now: Instant, origin: Instant, span: Duration) -> Vec<Option<Point>> {
        let period = span / POINTS;
        let into_period = Duration::from_nanos_u128((now - origin).as_nanos() % period.as_nanos());
        let point = |back: u32| self.point(now, period * (back + 1) + into_period, period * back + into_period);
        (0..POINTS).rev().map(point).collect()
    }

    /// Of the samples whose age is below `oldest` and at least `newest`: the greatest depth, and the mean rate.
    fn point(&self, now: Instant, oldest: Duration, newest: Duration) -> Option<Point> {
        let [start, end] = [oldest, newest].map(|age| self.samples.partition_point(|sample| now - sample.at >= age));
        let depth = self.samples.range(start..end).map(|sample| sample.depth).max()?;
        let (first, last) = (self.samples[start.saturating_sub(1)], self.samples[end - 1]);
        let seconds = (last.at - first.at).as_secs_f64().max(0.001);
        Some(Point { depth, rate: (last.delivered - first.delivered) as f64 / seconds })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_through_a_restart_and_only_an_hour_is_kept() {
        let (mut chart, start) = (Chart::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        (0..=4000).for_each(|second| chart.add(at(second), second, Some(1), second * 5));
        (1..=200).for_each(|second| chart.add(at(4000 + second), 7, Some(2), second * 5));
        let points = chart.points(at(4200), start, Duration::from_secs(300));
        assert!(points.iter().all(|point| point.as_ref().unwrap().rate == 5.0), "{points:?}");
        assert_eq!([0, 99].map(|index| points[index].as_ref().unwrap().depth), [3903, 7]);
        assert_eq!((chart.samples.len(), chart.rate(at(4200)), chart.rate(at(4300))), (3601, 5.0, 0.0));
    }
}
