//! What the server and the command line both do: start, continue, wait, inspect, stop, undo.
//!
//! Nothing that matters is kept here. The truth about a session is in the store and its worker. [`Sessions`] holds the
//! little that a front end remembers, and each job is a plain function that takes it.
//!
//! ```text
//! jobs        start, batch, runs                 starting a task, many tasks, or a workflow's run and its steps
//!             wait, subject, answer, stop        following a turn, and stepping in
//!             changes, run_changes, takeover     undo and apply; handing a session to a person
//!             inspect, listing, naming, overview reading what there is
//! a request   request                            from what a caller asks for to what a worker is given
//!             target, settings, engine           its session, its settings and its backend
//!             references, named_files            its `files`
//!             fields, context, git_answers       its fields, and what it is read against
//! a result    view, report, next, json           a turn as it stands, and what a caller is told of it
//! state       sessions                           the shared state, and opening a session
//!             caller, pending, pool, opened      its parts
//! helpers     workers, link, recovery            starting, reaching and clearing up after workers
//!             guards, project, front, mutex      what the user's settings allow; the folder to work in
//! ```

mod answer;
mod batch;
mod caller;
mod changes;
mod context;
mod engine;
mod fields;
mod front;
mod git_answers;
mod guards;
mod inspect;
mod json;
mod link;
mod listing;
mod mutex;
mod named_files;
mod naming;
mod next;
mod opened;
mod overview;
mod pending;
mod pool;
mod project;
mod recovery;
mod references;
mod report;
mod request;
mod run_changes;
mod runs;
mod sessions;
mod settings;
mod stale_reads;
mod start;
mod stop;
mod subject;
mod takeover;
mod target;
mod view;
mod wait;
mod workers;

pub use answer::{Answering, CallersAnswer, answer, answer_for_caller};
pub use batch::{BatchLimits, MAX_BATCH, may_start_slowly, start_batch};
pub use changes::{apply, changes, recover, redo, undo, write_patch};
pub use fields::{InBatch, Parameter, ParameterKind, TASK_FIELDS, TaskRequest};
pub use front::Front;
pub use guards::{MAX_PROMPT_BYTES, check_prompt_size};
pub use inspect::{TextPage, View, events, inspect, request_of};
pub use json::{EarlierTurn, ReportJson, StepRow, refusals};
pub use listing::{SessionList, SessionSummary, StepOfRun, list, list_steps, with_unapplied_work};
pub use naming::{LAST, SHORTEST_SURE_PREFIX, find, find_unless_new, knows_path, latest_first};
pub use overview::{Overview, WorkflowRow, overview};
pub use pending::PendingStart;
pub use project::workspace_for;
pub use report::{Answered, Rejection, Report, Subject};
pub use run_changes::{applied_files, calls_taken_back, changes_of_run, next_operation, unapplied_files};
pub use runs::{
    NewRun, StepPlace, StoredRun, has_same_material, read_step, rehearse_step, start_run, start_step,
    stored_run, view_step,
};
pub use sessions::Sessions;
pub use stale_reads::{FolderTimes, has_stale_reads};
pub use start::start;
pub use stop::{AfterStop, CancelScope, Stopped, cancel, stop, stop_all};
pub use subject::subject_of;
pub use takeover::hand_over;
pub use view::{Status, TurnView, WorkPlace};
pub use wait::{Delivered, Observer, Until, Waited, is_pending, note_delivered, report, wait};
pub use workers::wait_until_pooled;
