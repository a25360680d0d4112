//! Tells the tools that the caller runs from those that the provider does.

use serde::de::MapAccess;

use super::class::Variant;
use super::fields::Fields;
use super::json::{Reader, Value};
use super::prompt::Data;

/// The `type` of each tool that the caller runs, without the date that Anthropic appends.
const CALLERS_TYPES: [&str; 14] = [
    "function",
    "custom",
    "namespace",
    // OpenAI
    "apply_patch",
    "computer_use_preview",
    "local_shell",
    "shell",
    "tool_search",
    // Anthropic
    "bash",
    "browser_toolset",
    "computer",
    "computer_toolset",
    "memory",
    "text_editor",
];

/// Reads a list of tools. Any that is not plainly the caller's own is taken to be the provider's.
pub(super) struct Tools<'a, 'de> {
    fields: &'a mut Fields<'de>,
    tool: Tool<'de>,
}

/// What has been seen of one tool.
#[derive(Default)]
struct Tool<'de> {
    /// OpenAI and Anthropic give a `type`.
    kind: Option<&'de str>,
    /// Anthropic and Cohere may leave the type out of a named function.
    is_named: bool,
    /// Gemini and Bedrock have a field for each kind of tool. These are the unknown ones.
    other_fields: Variant,
    /// Where a tool can run on either side, what its `environment` or `execution` says.
    is_hosted: Option<bool>,
}

impl<'a, 'de> Tools<'a, 'de> {
    pub(super) fn new(fields: &'a mut Fields<'de>) -> Self {
        let tool = Tool::default();
        Self { fields, tool }
    }
}

impl<'de> Reader<'de> for Tools<'_, 'de> {
    /// A tool given by its name alone is one that the provider defines.
    fn string(&mut self, name: &[u8]) {
        self.fields.add_server_tool(name);
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"type" => {
                let kind = Some(value.raw()?).filter(|raw| *raw != "null");
                self.tool.kind = kind.map(|raw| without_date(raw.trim_matches('"')));
                return Ok(());
            }
            b"environment" | b"execution" => {
                let raw = value.raw()?;
                let is_local = raw.contains(r#""local""#) || raw == r#""client""#;
                self.tool.is_hosted = (raw != "null").then_some(!is_local);
                return Ok(());
            }
            // The members of a namespace.
            b"tools" => return value.read(&mut Tools::new(self.fields)),
            b"name" | b"function" => self.tool.is_named = true,
            b"functionDeclarations"
            | b"function_declarations"
            | b"computerUse"
            | b"computer_use"
            | b"toolSpec"
            | b"cachePoint" => {}
            _ if self.tool.kind.is_none() => self.tool.other_fields.add(name),
            _ => {}
        }
        Data(&mut self.fields.prompt).field(name, value)
    }

    fn end_object(&mut self) {
        let tool = std::mem::take(&mut self.tool);
        let Some(kind) = tool.kind else {
            if !tool.is_named && !tool.other_fields.is_empty() {
                self.fields.has_effects = true;
                self.fields.variant.merge(tool.other_fields);
            }
            return;
        };
        let is_hosted = match kind {
            "shell" => tool.is_hosted.unwrap_or(false),
            "tool_search" => tool.is_hosted.unwrap_or(true),
            _ => !CALLERS_TYPES.contains(&kind),
        };
        if is_hosted {
            self.fields.add_server_tool(kind.as_bytes());
        }
    }
}

fn without_date(kind: &str) -> &str {
    kind.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_')
}

/// Reads the object in which Bedrock keeps its tools.
pub(super) struct ToolConfig<'a, 'de>(pub(super) &'a mut Fields<'de>);

impl<'de> Reader<'de> for ToolConfig<'_, 'de> {
    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"tools" => value.read(&mut Tools::new(self.0)),
            _ => value.skip(),
        }
    }
}
