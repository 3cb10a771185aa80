//! A script, in as much detail as tells what it could run, open or set.

#[derive(Debug)]
pub enum Statement {
    /// Pipelines joined by `&&` and `||`.
    Chain(Vec<Pipeline>),
    Assignment {
        target: Expression,
        /// False for `+=` and its like.
        replaces: bool,
        value: Box<Statement>,
    },
    /// The conditions and bodies of an `if` or a `try`, or what follows `return`. Any of them may run, once.
    Branches(Vec<Statement>),
    Loop {
        variable: Option<Variable>,
        /// With its conditions.
        body: Vec<Statement>,
    },
    Function(Vec<Statement>),
}

#[derive(Debug)]
pub struct Pipeline {
    /// Whether it follows `&&`.
    pub needs_success: bool,
    pub stages: Vec<PipelineStage>,
}

#[derive(Debug)]
pub struct PipelineStage {
    pub source: StageSource,
    /// The files that its output is redirected to.
    pub targets: Vec<Expression>,
}

#[derive(Debug)]
pub enum StageSource {
    Command { name: Expression, arguments: Vec<Argument> },
    Value(Expression),
}

#[derive(Debug)]
pub enum Argument {
    /// `-Name`, or `-Name:value`.
    Parameter {
        name: String,
        value: Option<Expression>,
    },
    Value(Expression),
}

#[derive(Debug)]
pub enum Expression {
    /// A string, or an argument with no quotes.
    Text {
        pieces: Vec<TextPiece>,
        is_quoted: bool,
    },
    Variable(Variable),
    /// Values with commas between them.
    List {
        items: Vec<Expression>,
        has_spaces: bool,
    },
    /// `(…)`, `$(…)` or `@(…)`.
    Group(Vec<Statement>),
    /// `{…}`, which runs whenever and as often as its receiver likes.
    Block(Vec<Statement>),
    /// `[name]`, in lower case.
    Type(String),
    Access {
        target: Box<Expression>,
        steps: Vec<MemberAccess>,
    },
    /// `++` or `--` on this.
    Increment(Box<Expression>),
    /// What operators, casts or a hash table make of these. With none, it is a number.
    Computed(Vec<Expression>),
}

#[derive(Debug)]
pub enum TextPiece {
    Literal(String),
    Value(Expression),
}

/// Names are in lower case.
#[derive(Debug)]
pub enum MemberAccess {
    Property(String),
    Method { name: String, arguments: Vec<Statement> },
    Index(Vec<Statement>),
}

#[derive(Debug)]
pub enum Variable {
    /// In lower case.
    Plain(String),
    /// `$env:NAME`, in upper case.
    Environment(String),
    /// One in another scope or on another drive. `${C:\a.txt}` is that file's content.
    Qualified,
}

impl Statement {
    /// The expression, if the statement is nothing more.
    pub fn as_expression(&self) -> Option<&Expression> {
        let Self::Chain(pipelines) = self else { return None };
        let [Pipeline { stages, .. }] = &pipelines[..] else { return None };
        match &stages[..] {
            [PipelineStage { source: StageSource::Value(value), targets }] if targets.is_empty() => {
                Some(value)
            }
            _ => None,
        }
    }
}

impl Expression {
    /// The text, if this is a string with nothing to expand.
    pub fn as_literal(&self) -> Option<&str> {
        match self {
            Self::Text { pieces, .. } if let [TextPiece::Literal(text)] = &pieces[..] => Some(text),
            _ => None,
        }
    }
}
