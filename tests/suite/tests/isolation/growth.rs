//! Judging how costs change between a small size and a large one.

use std::collections::BTreeMap;

/// Buffers by which two small costs may differ by chance, as when an index gains a level.
const SLACK: i64 = 50;

/// The buffers that each of several operations took, at each size.
#[derive(Debug, Default)]
pub struct Costs(BTreeMap<&'static str, Vec<(i64, i64)>>);

impl Costs {
    pub fn record(&mut self, operation: &'static str, size: i64, buffers: i64) {
        assert!(buffers > 0, "nothing of {operation} was counted");
        self.0.entry(operation).or_default().push((size, buffers));
    }

    /// No operation may cost over twice as much at the large size.
    #[track_caller]
    pub fn assert_flat(&self) {
        self.assert_within("follow the size", |_| 2.0);
    }

    /// No operation's cost may grow over a tenth more than the size does.
    #[track_caller]
    pub fn assert_linear(&self) {
        self.assert_within("grow faster than the size", |growth| 1.1 * growth);
    }

    #[track_caller]
    fn assert_within(&self, complaint: &str, allowed: fn(f64) -> f64) {
        let mut too_dear = Vec::new();
        for (operation, samples) in &self.0 {
            let [(small, usual), (large, found)] = samples[..] else {
                panic!("{operation} was not measured at two sizes");
            };
            let limit = usual as f64 * allowed(large as f64 / small as f64);
            if found > limit as i64 + SLACK {
                too_dear.push(format!(
                    "{operation}: {usual} buffers at {small}, {found} at {large}"
                ));
            }
        }
        assert!(
            too_dear.is_empty(),
            "these costs {complaint}: {too_dear:#?}"
        );
    }
}
