//! Prometheus's text format.

use cairn_wire::latency::{BOUNDS_MICROS, Histogram};

/// Each label's name and text.
type Labels<'a> = Vec<(&'a str, &'a str)>;

#[derive(Default)]
pub struct Exposition(String);

fn seconds(micros: u64) -> String {
    (micros as f64 / 1e6).to_string()
}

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

    pub fn labelled<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) {
        self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (labels, value) in samples {
            self.sample(name, &labels, &value.to_string());
        }
    }

    pub fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        histograms: impl IntoIterator<Item = (Labels<'a>, Histogram)>,
    ) {
        self.head(name, help, "histogram");
        for (labels, histogram) in histograms {
            let mut so_far = 0;
            for (index, count) in histogram.counts.into_iter().enumerate() {
                so_far += count;
                let bound = BOUNDS_MICROS.get(index).map_or("+Inf".into(), |bound| seconds(*bound));
                let labels = [&labels[..], &[("le", bound.as_str())]].concat();
                self.sample(&format!("{name}_bucket"), &labels, &so_far.to_string());
            }
            self.sample(&format!("{name}_sum"), &labels, &seconds(histogram.sum_micros));
            self.sample(&format!("{name}_count"), &labels, &so_far.to_string());
        }
    }

    pub fn into_text(self) -> String {
        self.0
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        self.0 += &format!("# HELP cairn_{name} {help}\n# TYPE cairn_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: &str) {
        let mut pairs = Vec::new();
        for (label, text) in labels {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            pairs.push(format!("{label}=\"{text}\""));
        }
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        self.0 += &format!("cairn_{name}{labels} {value}\n");
    }
}
