//! Reporting what a turn uses, and stopping it when a budget is spent.
//!
//! A reply that passes the budget may be the answer, which is then kept. So the turn is stopped only once its model makes
//! a call, since that would lead to another request. In case a backend goes on with no sign of that, it is also stopped
//! once it has reported further requests.

use std::cell::{Cell, RefCell};

use crate::backend::Launch;
use crate::domain::{Event, Failure, Usage};
use crate::spending::Meter;
use crate::turn::Input;
use crate::worker::executor::reporter::Reporter;

/// One report may follow an answer, with the tokens that the backend had not yet told of.
const MAX_LATE_REPORTS: u32 = 1;

pub struct SpendingReporter<'a> {
    reporter: &'a Reporter,
    meter: RefCell<Meter>,
    reported: Cell<Usage>,
    /// Why no further request may be made.
    reason_to_stop: RefCell<Option<Failure>>,
    /// Whether the model has made a call since it last spoke.
    is_calling: Cell<bool>,
    /// How often input tokens have been reported since there is a reason to stop.
    late_reports: Cell<u32>,
    has_stopped: Cell<bool>,
}

impl<'a> SpendingReporter<'a> {
    pub fn new(reporter: &'a Reporter, meter: Meter) -> Self {
        Self {
            reporter,
            meter: RefCell::new(meter),
            reported: Cell::default(),
            reason_to_stop: RefCell::default(),
            is_calling: Cell::new(false),
            late_reports: Cell::new(0),
            has_stopped: Cell::new(false),
        }
    }

    pub fn begin_attempt(&self, launch: &Launch) {
        self.meter.borrow_mut().begin_attempt(&launch.backend.name);
        self.note_model(launch, launch.model.as_deref());
    }

    pub fn note_model(&self, launch: &Launch, model: Option<&str>) {
        self.meter.borrow_mut().price_by(launch.pricing(model));
        self.report();
    }

    pub fn has_limit(&self) -> bool {
        self.meter.borrow().has_limit()
    }

    /// For a backend that is about to be given a prompt.
    pub fn check(&self, launch: &Launch) -> Result<(), Failure> {
        self.is_calling.set(false);
        let mut meter = self.meter.borrow_mut();
        if meter.has_limit() {
            launch.backend.check_metering()?;
        }
        meter.check_price().and_then(|()| meter.check())
    }

    pub fn add(&self, usage: Usage) {
        if self.reason_to_stop.borrow().is_some() && usage.input_tokens.is_some_and(|tokens| tokens > 0) {
            self.late_reports.update(|count| count + 1);
        }
        self.meter.borrow_mut().add(usage);
        self.report();
        self.forbid_requests_if_spent();
    }

    fn forbid_requests_if_spent(&self) {
        let checked = self.meter.borrow_mut().check();
        if let Err(failure) = checked {
            self.forbid_requests(failure);
        }
    }

    pub fn forbid_requests(&self, why: Failure) {
        self.reason_to_stop.borrow_mut().get_or_insert(why);
        self.stop_if_going_on();
    }

    pub fn note_reply_began(&self) {
        self.stop_if_spent();
        self.is_calling.set(false);
    }

    pub fn note_words(&self) {
        self.is_calling.set(false);
    }

    /// Returns whether the turn has been stopped for it.
    pub fn note_call(&self) -> bool {
        self.is_calling.set(true);
        self.stop_if_going_on();
        self.has_stopped.get()
    }

    /// For a request that is about to be made. If it may not be, the turn is stopped.
    pub fn may_request(&self) -> bool {
        // Another turn may have spent a budget that this one shares.
        self.forbid_requests_if_spent();
        self.stop_if_spent();
        !self.has_stopped.get()
    }

    pub fn has_stopped_turn(&self) -> bool {
        self.has_stopped.get()
    }

    fn stop_if_going_on(&self) {
        if self.is_calling.get() || self.late_reports.get() > MAX_LATE_REPORTS {
            self.stop_if_spent();
        }
    }

    fn stop_if_spent(&self) {
        if let Some(failure) = self.reason_to_stop.borrow().clone()
            && !self.has_stopped.replace(true)
        {
            self.reporter.send(Input::Stop(failure));
        }
    }

    fn report(&self) {
        let total = self.meter.borrow().total();
        if self.reported.replace(total) == total {
            return;
        }
        self.reporter.event(Event::Usage(total));
        let recorded = self.meter.borrow_mut().record();
        match recorded {
            Err(error) if self.has_limit() => self
                .forbid_requests(Failure::cannot("record what is spent, so a budget cannot be held")(error)),
            recorded => self.reporter.note_if_unstored("The log of usage", recorded),
        }
    }
}
