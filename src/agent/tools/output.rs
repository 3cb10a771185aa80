/// What a tool gives back. Either way it is text for the model.
pub type ToolOutput = Result<String, String>;
