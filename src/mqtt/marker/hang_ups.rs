//! Tells a broker that hangs up because of markers from a link that is cut now and then.

/// After this many hang-ups in a row at the same step, that step is taken to be the cause.
/// It takes twice as many if markers have worked in this session.
const CONCLUSIVE: u32 = 3;
const SUSPICIOUS: u32 = CONCLUSIVE - 1;

/// The default is for a marker that has just been confirmed.
#[derive(Debug, Default)]
pub struct HangUps {
    during_check: u32,
    /// While a marker was being set or removed.
    at_markers: u32,
}

fn is_conclusive(count: u32, have_worked: bool) -> bool {
    count >= if have_worked { 2 * CONCLUSIVE } else { CONCLUSIVE }
}

impl HangUps {
    pub fn count(&mut self, during_check: bool, at_marker: bool) {
        self.during_check += u32::from(during_check);
        self.at_markers += u32::from(at_marker);
    }

    pub fn clear_the_check(&mut self) {
        self.during_check = 0;
    }

    /// Markers get one more try after their rest.
    pub fn handle_rest(&mut self) {
        self.at_markers = self.at_markers.min(SUSPICIOUS);
    }

    pub fn blame_the_check(&self, have_worked: bool) -> bool {
        is_conclusive(self.during_check, have_worked)
    }

    pub fn blame_markers(&self, have_worked: bool) -> bool {
        is_conclusive(self.at_markers, have_worked)
    }

    /// Then a marker goes ahead of all messages, so that neither is blamed for the other.
    pub fn suspect_markers(&self) -> bool {
        self.at_markers >= SUSPICIOUS
    }
}
