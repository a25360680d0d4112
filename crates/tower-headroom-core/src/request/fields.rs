//! The top-level fields of a JSON request, under the names that each provider gives them.

use serde::de::MapAccess;

use super::class::Variant;
use super::json::{Reader, Value};
use super::prompt::{Content, Data, Media, Size};
use super::tools::{ToolConfig, Tools};

/// What a JSON body says about its call.
#[derive(Default)]
pub(super) struct Fields<'de> {
    /// The last `model` that is a string, still in its quotes.
    pub(super) model: Option<&'de str>,
    pub(super) stream: Option<bool>,
    pub(super) prompt: Size,
    /// The prompt is in a field that only inference calls have beside a model.
    pub(super) has_dialogue: bool,
    /// The call starts a job, continues something stored, or has the provider run tools.
    pub(super) has_effects: bool,
    /// Whether it asks for its answer to be stored, if it says.
    pub(super) store: Option<bool>,
    pub(super) variant: Variant,
    pub(super) output: Output,
}

impl Fields<'_> {
    pub(super) fn add_server_tool(&mut self, name: &[u8]) {
        self.has_effects = true;
        self.variant.add(name);
    }
}

impl<'de> Reader<'de> for Fields<'de> {
    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"model" => {
                let raw = value.raw()?;
                self.model = raw.starts_with('"').then_some(raw).or(self.model);
                Ok(())
            }
            b"stream" => value.truthy().map(|on| self.stream = Some(on)),
            b"messages" | b"contents" | b"input" => {
                self.has_dialogue = true;
                value.read(&mut Content(&mut self.prompt))
            }
            b"inputs"
            | b"inputText"
            | b"instances"
            | b"requests"
            | b"content"
            | b"texts"
            | b"query"
            | b"documents"
            | b"message"
            | b"chat_history"
            | b"suffix"
            | b"system"
            | b"instructions"
            | b"systemInstruction"
            | b"system_instruction"
            | b"preamble" => value.read(&mut Content(&mut self.prompt)),
            b"prompt" => value.read(&mut Prompt(self)),
            b"images" | b"inputImage" => value.read(&mut Media(&mut self.prompt)),
            b"functions" | b"response_format" | b"text" => value.read(&mut Data(&mut self.prompt)),
            b"tools" => value.read(&mut Tools::new(self)),
            b"toolConfig" => value.read(&mut ToolConfig(self)),
            b"generationConfig"
            | b"generation_config"
            | b"inferenceConfig"
            | b"textGenerationConfig"
            | b"options"
            | b"parameters" => value.read(&mut self.output),
            b"service_tier" | b"serviceTier" | b"speed" | b"performanceConfig" => {
                value.read(&mut Setting(&mut self.variant))
            }
            b"store" => {
                let raw = value.raw()?;
                self.store = self.store.max((raw != "null").then_some(raw != "false"));
                Ok(())
            }
            b"background"
            | b"conversation"
            | b"conversation_id"
            | b"thread"
            | b"thread_id"
            | b"container"
            | b"previous_response_id"
            | b"previous_interaction_id"
            | b"agent_id" => value.truthy().map(|set| self.has_effects |= set),
            b"mcp_servers"
            | b"web_search_options"
            | b"search_parameters"
            | b"enable_search"
            | b"plugins"
            | b"connectors"
            | b"data_sources" => {
                if value.truthy()? {
                    self.add_server_tool(name);
                }
                Ok(())
            }
            _ => self.output.field(name, value),
        }
    }
}

/// The settings that bound what is generated.
#[derive(Default)]
pub(super) struct Output {
    per_choice: Option<u64>,
    choices: u64,
    /// A legacy completion answers each of several prompts.
    prompts: u64,
    /// The request asks for a picture or sound.
    pub(super) has_media: bool,
}

impl Output {
    pub(super) fn max_tokens(&self) -> Option<u64> {
        let answers = self.choices.max(1).saturating_mul(self.prompts.max(1));
        Some(self.per_choice?.saturating_mul(answers))
    }
}

impl<'de> Reader<'de> for Output {
    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"max_tokens"
            | b"max_completion_tokens"
            | b"max_output_tokens"
            | b"maxOutputTokens"
            | b"maxTokens"
            | b"maxTokenCount"
            | b"max_tokens_to_sample"
            | b"max_gen_len"
            | b"max_new_tokens"
            | b"num_predict" => self.per_choice = self.per_choice.max(value.count()?),
            b"n" | b"best_of" | b"candidateCount" | b"candidate_count" => {
                self.choices = self.choices.max(value.count()?.unwrap_or(1));
            }
            b"modalities" | b"responseModalities" | b"response_modalities" => {
                let mut kinds = value.raw()?.split('"').skip(1).step_by(2);
                self.has_media |= kinds.any(|kind| !kind.eq_ignore_ascii_case("text"));
            }
            _ => value.skip()?,
        }
        Ok(())
    }
}

/// Reads `prompt`: one or more texts, or a reference to a stored prompt, which may bring tools.
struct Prompt<'a, 'de>(&'a mut Fields<'de>);

impl<'de> Reader<'de> for Prompt<'_, 'de> {
    fn string(&mut self, text: &[u8]) {
        self.long_string(text, text.len());
    }

    fn long_string(&mut self, start: &[u8], length: usize) {
        self.0.output.prompts += 1;
        Content(&mut self.0.prompt).long_string(start, length);
    }

    fn number(&mut self) {
        Content(&mut self.0.prompt).number();
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        self.0.has_effects |= name == b"id";
        Content(&mut self.0.prompt).field(name, value)
    }
}

/// Reads a tier or a speed. Bedrock puts either in an object.
struct Setting<'a>(&'a mut Variant);

impl<'de> Reader<'de> for Setting<'_> {
    fn string(&mut self, value: &[u8]) {
        self.0.add_setting(value);
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        _: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        value.read(self)
    }
}
