use crate::domain::{Failure, Remedy};

pub fn bad_config(cause: impl Into<String>, remedy: impl Into<Remedy>) -> Failure {
    Failure::invalid(cause, remedy).within("Bad configuration")
}

pub fn bad_variable(name: &str) -> impl FnOnce(String) -> Failure {
    move |cause| bad_config(cause, Remedy::CorrectVariable { name: name.to_owned() })
}
