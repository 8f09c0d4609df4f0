//! One scrape's metrics, for the `prometheus` crate to encode.
//!
//! The servers keep their own counts, and the leader is told the others', so there is no registry of live metrics.

use cairn_wire::latency::{BOUNDS_MICROS, Histogram};
use prometheus::{
    TextEncoder,
    proto::{self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

/// Each label's name and text.
type Labels<'a> = Vec<(&'a str, &'a str)>;

#[derive(Default)]
pub struct Exposition(Vec<MetricFamily>);

impl Exposition {
    pub fn single(&mut self, name: &str, help: &str, value: u64) {
        self.labelled(name, help, [(Vec::new(), value)]);
    }

    pub fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'a str,
        samples: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        self.labelled(name, help, samples.into_iter().map(|(text, value)| (vec![(label, text)], value)));
    }

    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn labelled<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) {
        if name.ends_with("_total") {
            self.add(name, help, MetricType::COUNTER, samples, counter);
        } else {
            self.add(name, help, MetricType::GAUGE, samples, gauge);
        }
    }

    pub fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, Histogram)>,
    ) {
        self.add(name, help, MetricType::HISTOGRAM, samples, histogram);
    }

    pub fn into_text(self) -> String {
        TextEncoder.encode_to_string(&self.0).expect("every family has a name and a sample")
    }

    fn add<'a, T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        samples: impl IntoIterator<Item = (Labels<'a>, T)>,
        metric_of: fn(T) -> Metric,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(format!("cairn_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        for (labels, value) in samples {
            let mut metric = metric_of(value);
            metric.set_label(labels.into_iter().map(label).collect());
            family.mut_metric().push(metric);
        }
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

fn label((name, text): (&str, &str)) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.to_owned());
    label.set_value(text.to_owned());
    label
}

fn counter(value: u64) -> Metric {
    let mut counter = Counter::default();
    counter.set_value(value as f64);
    let mut metric = Metric::default();
    metric.set_counter(counter);
    metric
}

fn gauge(value: u64) -> Metric {
    let mut gauge = Gauge::default();
    gauge.set_value(value as f64);
    Metric::from_gauge(gauge)
}

/// The encoder adds the last bucket, which has no bound.
fn histogram(times: Histogram) -> Metric {
    let seconds = |micros: u64| micros as f64 / 1e6;
    let mut buckets = Vec::new();
    let mut so_far = 0;
    for (bound, count) in BOUNDS_MICROS.into_iter().zip(times.counts) {
        so_far += count;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(seconds(bound));
        bucket.set_cumulative_count(so_far);
        buckets.push(bucket);
    }
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(times.counts.iter().sum());
    histogram.set_sample_sum(seconds(times.sum_micros));
    let mut metric = Metric::default();
    metric.set_histogram(histogram);
    metric
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up_and_the_last_has_no_bound() {
        let mut times = Histogram { sum_micros: 99_500_000, ..Histogram::default() };
        times.counts[0] = 2;
        times.counts[1] = 3;
        times.counts[BOUNDS_MICROS.len()] = 1;
        let mut out = Exposition::default();
        out.histograms("t", "Times.", [(vec![("call", "read")], times)]);
        out.labelled("without_samples", "Nothing.", []);
        let text = out.into_text();
        let lines: Vec<&str> = text.lines().collect();
        assert_eq!(lines[1..3], ["# TYPE cairn_t histogram", r#"cairn_t_bucket{call="read",le="0.0001"} 2"#]);
        assert!(lines[3].ends_with("} 5"), "{text}");
        assert_eq!(
            lines[2 + BOUNDS_MICROS.len()..],
            [
                r#"cairn_t_bucket{call="read",le="+Inf"} 6"#,
                r#"cairn_t_sum{call="read"} 99.5"#,
                r#"cairn_t_count{call="read"} 6"#
            ]
        );
    }
}
