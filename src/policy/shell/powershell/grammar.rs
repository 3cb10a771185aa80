//! Parsing statements and expressions, each of which may hold the other.
//!
//! Every function gives `None` at syntax that we do not follow. Which operator binds first makes no difference to the
//! rules, so operands are only listed.

use super::characters::{ends_word, is_dash, is_line_break, is_name_character, is_quote};
use super::strings;
use super::tokens::{
    OTHER_KEYWORDS, binary_operator, eat_keyword, is_at_end_of_stage, is_at_expression, keyword, number,
    prefix_operator, skip_blanks, skip_lines, type_name, variable,
};
use super::tree::{Argument, Expression, MemberAccess, Pipeline, PipelineStage, StageSource, Statement};
use crate::policy::shell::cursor::TextCursor;

pub fn script(cursor: &mut TextCursor) -> Option<Vec<Statement>> {
    let all = statements(cursor)?;
    cursor.rest.is_empty().then_some(all)
}

/// The statements after an opening bracket, and the bracket that closes them.
fn statements_until(cursor: &mut TextCursor, closing: &str) -> Option<Vec<Statement>> {
    let inside = cursor.nested(statements)?;
    cursor.expect(closing)?;
    Some(inside)
}

fn statements(cursor: &mut TextCursor) -> Option<Vec<Statement>> {
    let mut statements = Vec::new();
    loop {
        skip_lines(cursor)?;
        if cursor.eat(";") {
            continue;
        }
        if cursor.peek().is_none_or(|next| ")}]".contains(next)) {
            return Some(statements);
        }
        let next = statement(cursor)?;
        let ends_itself = !matches!(next, Statement::Chain(_) | Statement::Assignment { .. });
        statements.push(next);
        skip_blanks(cursor)?;
        // A single `&` sends the pipeline to the background.
        let is_ended =
            cursor.eat("&") || cursor.peek().is_none_or(|next| is_line_break(next) || ";)}]".contains(next));
        if !is_ended && !ends_itself {
            return None;
        }
    }
}

fn statement(cursor: &mut TextCursor) -> Option<Statement> {
    let start = cursor.rest;
    match keyword(cursor).as_str() {
        "if" => conditional(cursor),
        "try" => try_catch(cursor),
        "foreach" => loop_over_items(cursor),
        "for" | "while" => {
            let mut body = bracketed(cursor, "(", ")")?;
            body.extend(bracketed(cursor, "{", "}")?);
            Some(Statement::Loop { variable: None, body })
        }
        "function" => {
            skip_blanks(cursor)?;
            cursor.take_while(|character| is_name_character(character) || character == '-');
            Some(Statement::Function(bracketed(cursor, "{", "}")?))
        }
        "exit" | "return" | "throw" | "break" | "continue" => {
            skip_blanks(cursor)?;
            let value = if is_at_end_of_stage(cursor) { None } else { Some(cursor.nested(chain)?) };
            Some(Statement::Branches(value.into_iter().collect()))
        }
        other if OTHER_KEYWORDS.contains(&other) => None,
        _ => {
            cursor.rest = start;
            chain(cursor)
        }
    }
}

fn bracketed(cursor: &mut TextCursor, opening: &str, closing: &str) -> Option<Vec<Statement>> {
    skip_lines(cursor)?;
    cursor.expect(opening)?;
    statements_until(cursor, closing)
}

fn conditional(cursor: &mut TextCursor) -> Option<Statement> {
    let mut branches = Vec::new();
    loop {
        branches.extend(bracketed(cursor, "(", ")")?);
        branches.extend(bracketed(cursor, "{", "}")?);
        if !eat_keyword(cursor, "elseif") {
            break;
        }
    }
    if eat_keyword(cursor, "else") {
        branches.extend(bracketed(cursor, "{", "}")?);
    }
    Some(Statement::Branches(branches))
}

fn try_catch(cursor: &mut TextCursor) -> Option<Statement> {
    let mut branches = bracketed(cursor, "{", "}")?;
    while eat_keyword(cursor, "catch") || eat_keyword(cursor, "finally") {
        skip_lines(cursor)?;
        if cursor.eat("[") {
            type_name(cursor)?;
        }
        branches.extend(bracketed(cursor, "{", "}")?);
    }
    Some(Statement::Branches(branches))
}

fn loop_over_items(cursor: &mut TextCursor) -> Option<Statement> {
    skip_lines(cursor)?;
    cursor.expect("(")?;
    skip_lines(cursor)?;
    cursor.expect("$")?;
    let item = variable(cursor)?;
    if !eat_keyword(cursor, "in") {
        return None;
    }
    let mut body = statements_until(cursor, ")")?;
    body.extend(bracketed(cursor, "{", "}")?);
    Some(Statement::Loop { variable: Some(item), body })
}

/// Pipelines, or an assignment, which starts as one does.
fn chain(cursor: &mut TextCursor) -> Option<Statement> {
    let mut first = stage(cursor)?;
    if let StageSource::Value(target) = first.source {
        let replaces = cursor.eat("=");
        if replaces || cursor.eat_any(&["+=", "-=", "*=", "/=", "%="]) {
            skip_lines(cursor)?;
            let value = Box::new(cursor.nested(statement)?);
            return first.targets.is_empty().then_some(Statement::Assignment { target, replaces, value });
        }
        first.source = StageSource::Value(target);
    }
    let mut pipelines = vec![pipeline(cursor, first, false)?];
    loop {
        let needs_success = cursor.eat("&&");
        if !needs_success && !cursor.eat("||") {
            return Some(Statement::Chain(pipelines));
        }
        skip_lines(cursor)?;
        let first = stage(cursor)?;
        pipelines.push(pipeline(cursor, first, needs_success)?);
    }
}

fn pipeline(cursor: &mut TextCursor, first: PipelineStage, needs_success: bool) -> Option<Pipeline> {
    let mut stages = vec![first];
    while !cursor.rest.starts_with("||") && cursor.eat("|") {
        skip_lines(cursor)?;
        stages.push(command(cursor)?);
    }
    Some(Pipeline { needs_success, stages })
}

fn stage(cursor: &mut TextCursor) -> Option<PipelineStage> {
    if !is_at_expression(cursor) {
        return command(cursor);
    }
    let source = StageSource::Value(expression(cursor)?);
    let mut targets = Vec::new();
    while redirection(cursor, &mut targets)? {
        skip_blanks(cursor)?;
    }
    Some(PipelineStage { source, targets })
}

fn command_name(cursor: &mut TextCursor) -> Option<Expression> {
    let is_dot_sourced = cursor.rest.strip_prefix('.').is_some_and(|rest| {
        rest.starts_with(|next: char| next.is_whitespace() || is_quote(next) || "$({".contains(next))
    });
    if is_dot_sourced || cursor.rest.starts_with('&') {
        cursor.next();
        skip_blanks(cursor)?;
        return argument_without_dash(cursor);
    }
    if is_at_expression(cursor) {
        return None;
    }
    // With no `&` before it, a name is not expanded.
    let start = cursor.rest;
    strings::bare_word(cursor, subexpression).filter(|_| !cursor.since(start).contains('$'))
}

fn command(cursor: &mut TextCursor) -> Option<PipelineStage> {
    let name = command_name(cursor)?;
    let mut arguments = Vec::new();
    let mut targets = Vec::new();
    loop {
        let start = cursor.rest;
        skip_blanks(cursor)?;
        if is_at_end_of_stage(cursor) {
            return Some(PipelineStage { source: StageSource::Command { name, arguments }, targets });
        }
        if redirection(cursor, &mut targets)? {
            continue;
        }
        // PowerShell splits arguments that touch, as in `"a"b`, by rules of its own.
        let follows_parameter = matches!(arguments.last(), Some(Argument::Parameter { value: None, .. }));
        if cursor.since(start).is_empty() && !cursor.rest.starts_with(['{', '(']) && !follows_parameter {
            return None;
        }
        arguments.push(parameter_or_value(cursor)?);
    }
}

fn parameter_or_value(cursor: &mut TextCursor) -> Option<Argument> {
    let start = cursor.rest;
    if cursor.next().is_some_and(is_dash)
        && cursor.is_at(|first| first.is_alphabetic() || "_?".contains(first))
    {
        // `-Dname.part` is the two arguments `-Dname` and `.part`, and nothing in a parameter is expanded.
        let name = cursor.take_while(|next| !ends_word(next) && !is_quote(next) && !".[:".contains(next));
        let name = name.to_owned();
        if cursor.eat(":") {
            return Some(Argument::Parameter { name, value: Some(argument_list(cursor)?) });
        }
        // With a quote in it, it is a word.
        if !cursor.is_at(is_quote) {
            return Some(Argument::Parameter { name, value: None });
        }
        if name.contains(['$', '`']) {
            return None;
        }
    }
    cursor.rest = start;
    Some(Argument::Value(argument_list(cursor)?))
}

/// One argument, or several with commas between them.
fn argument_list(cursor: &mut TextCursor) -> Option<Expression> {
    let mut items = vec![argument(cursor)?];
    let mut has_spaces = false;
    loop {
        let end = cursor.rest;
        skip_blanks(cursor)?;
        if !cursor.eat(",") {
            cursor.rest = end;
            return if items.len() == 1 { items.pop() } else { Some(Expression::List { items, has_spaces }) };
        }
        skip_lines(cursor)?;
        has_spaces |= cursor.since(end) != ",";
        items.push(argument_without_dash(cursor)?);
    }
}

/// For a place that has no parameters. PowerShell still splits a word with a dash there as it splits one.
fn argument_without_dash(cursor: &mut TextCursor) -> Option<Expression> {
    if cursor.is_at(is_dash) { None } else { argument(cursor) }
}

/// Returns whether there was one. Its file, if it has one, is added to `targets`.
fn redirection(cursor: &mut TextCursor, targets: &mut Vec<Expression>) -> Option<bool> {
    let after_stream = cursor.rest.strip_prefix(['1', '2', '3', '4', '5', '6', '*']).unwrap_or(cursor.rest);
    if !after_stream.starts_with('>') {
        return Some(false);
    }
    cursor.rest = after_stream;
    if !cursor.eat_any(&[">&1", ">&2"]) {
        cursor.eat_any(&[">>", ">"]);
        skip_blanks(cursor)?;
        targets.push(argument_without_dash(cursor)?);
    }
    Some(true)
}

/// It takes the blanks after it too.
fn expression(cursor: &mut TextCursor) -> Option<Expression> {
    let mut operands = Vec::new();
    let mut is_list = true;
    loop {
        operands.push(operand(cursor)?);
        skip_blanks(cursor)?;
        if binary_operator(cursor) {
            is_list = false;
        } else if !cursor.eat(",") {
            break;
        }
        skip_lines(cursor)?;
    }
    match operands.len() {
        1 => operands.pop(),
        _ if is_list => Some(Expression::List { items: operands, has_spaces: true }),
        _ => Some(Expression::Computed(operands)),
    }
}

/// One argument of a command.
fn argument(cursor: &mut TextCursor) -> Option<Expression> {
    let start = cursor.rest;
    if cursor.rest.starts_with('$') && !cursor.rest.starts_with("$(") {
        // In `$HOME\bin` the variable is only the start of a word.
        cursor.next();
        variable(cursor)?;
        let is_start_of_path = cursor.rest.starts_with(['\\', '/']);
        cursor.rest = start;
        if is_start_of_path {
            return strings::bare_word(cursor, subexpression);
        }
    } else if let Some(name) =
        cursor.rest.strip_prefix('@').filter(|rest| rest.starts_with(is_name_character))
    {
        // `@name` spreads a variable over the parameters, while `@scope/package` is a word.
        let is_word = name.trim_start_matches(|next| is_name_character(next) || next == '-').starts_with('/');
        return if is_word { strings::bare_word(cursor, subexpression) } else { None };
    } else if !cursor.is_at(|first| "$(@{".contains(first) || is_quote(first)) {
        return strings::bare_word(cursor, subexpression);
    }
    let value = primary(cursor)?;
    let value = accesses(cursor, value)?;
    // After a variable, even `#` and `>` would be part of the word.
    cursor.peek().is_none_or(ends_word).then_some(value)
}

fn operand(cursor: &mut TextCursor) -> Option<Expression> {
    if cursor.eat_any(&["++", "--"]) {
        return Some(Expression::Increment(Box::new(cursor.nested(operand)?)));
    }
    if prefix_operator(cursor) {
        skip_lines(cursor)?;
        return Some(Expression::Computed(vec![cursor.nested(operand)?]));
    }
    let value = if cursor.eat("[") {
        let kind = Expression::Type(type_name(cursor)?);
        if cursor.is_at(|next| "$(@[".contains(next) || is_quote(next) || next.is_ascii_digit()) {
            return Some(Expression::Computed(vec![kind, cursor.nested(operand)?]));
        }
        kind
    } else {
        primary(cursor)?
    };
    let value = accesses(cursor, value)?;
    Some(if cursor.eat_any(&["++", "--"]) { Expression::Increment(Box::new(value)) } else { value })
}

fn primary(cursor: &mut TextCursor) -> Option<Expression> {
    if cursor.eat_any(&["$(", "@(", "("]) {
        Some(Expression::Group(statements_until(cursor, ")")?))
    } else if cursor.eat("{") {
        Some(Expression::Block(statements_until(cursor, "}")?))
    } else if cursor.eat("@{") {
        cursor.nested(hash_table)
    } else if cursor.eat("@") {
        strings::here_string(cursor, subexpression)
    } else if cursor.eat("$") {
        Some(Expression::Variable(variable(cursor)?))
    } else if cursor.is_at(is_quote) {
        strings::string(cursor, subexpression)
    } else {
        number(cursor)
    }
}

/// What follows `@{`.
fn hash_table(cursor: &mut TextCursor) -> Option<Expression> {
    let mut parts = Vec::new();
    loop {
        skip_lines(cursor)?;
        if cursor.eat("}") {
            return Some(Expression::Computed(parts));
        }
        if cursor.eat(";") {
            continue;
        }
        if cursor.take_while(is_name_character).is_empty() {
            parts.push(primary(cursor)?);
        }
        skip_blanks(cursor)?;
        cursor.expect("=")?;
        skip_lines(cursor)?;
        parts.push(Expression::Group(vec![statement(cursor)?]));
    }
}

/// The properties, methods and indexes that follow `target` with no space between.
fn accesses(cursor: &mut TextCursor, target: Expression) -> Option<Expression> {
    let mut steps = Vec::new();
    loop {
        if cursor.eat("[") {
            steps.push(MemberAccess::Index(statements_until(cursor, "]")?));
        } else if !cursor.rest.starts_with("..") && cursor.eat_any(&[".", "::"]) {
            let name = cursor.take_while(is_name_character).to_lowercase();
            // A name may be computed, and a method may take a block with no brackets round it.
            if name.is_empty() || cursor.rest.starts_with('{') {
                return None;
            }
            steps.push(match cursor.eat("(") {
                true => MemberAccess::Method { name, arguments: statements_until(cursor, ")")? },
                false => MemberAccess::Property(name),
            });
        } else if steps.is_empty() {
            return Some(target);
        } else {
            return Some(Expression::Access { target: Box::new(target), steps });
        }
    }
}

/// What follows a `$(` inside a string.
fn subexpression(cursor: &mut TextCursor) -> Option<Vec<Statement>> {
    statements_until(cursor, ")")
}
