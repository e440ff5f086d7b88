//! How calls are judged and answered.

use http::HeaderName;

use super::{EnvError, Translation};
use crate::decision::{HeaderNames, Options};
use crate::rules::ChargeMode;

impl Translation<'_> {
    pub(super) fn decisions(&mut self, options: &mut Options) -> Result<(), EnvError> {
        let variables = &mut self.variables;
        if !self.stated.has("shadow_mode") {
            options.shadow_mode = variables.is_on("SHADOW_MODE")?;
        }
        if !self.stated.has("response_metadata") {
            options.response_metadata = variables.is_on("RESPONSE_DYNAMIC_METADATA")?;
        }
        if !self.stated.has("charge") && variables.boolean("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT")? == Some(false) {
            options.charge = ChargeMode::Always;
        }
        options.quota_mode = variables.is_on("QUOTA_MODE")?;
        if variables.boolean("USE_CALENDAR_MONTH_RATE_LIMIT")? == Some(false) {
            variables.warn("USE_CALENDAR_MONTH_RATE_LIMIT is not honoured: months always follow the calendar");
        }
        if variables.is_on("LIMIT_PER_UNIT_HEADERS_ENABLED")? {
            variables.warn("LIMIT_PER_UNIT_HEADERS_ENABLED is not honoured: `headers: ratelimit` lists every limit");
        }
        options.response_headers = self.headers(
            "LIMIT_RESPONSE_HEADERS_ENABLED",
            ["LIMIT_LIMIT_HEADER", "LIMIT_REMAINING_HEADER", "LIMIT_RESET_HEADER"],
        )?;
        options.request_headers = self.headers(
            "LIMIT_REQUEST_HEADERS_ENABLED",
            ["LIMIT_REQUEST_LIMIT_HEADER", "LIMIT_REQUEST_REMAINING_HEADER", "LIMIT_REQUEST_RESET_HEADER"],
        )?;
        Ok(())
    }

    fn headers(&mut self, switch: &'static str, renames: [&'static str; 3]) -> Result<Option<HeaderNames>, EnvError> {
        if !self.variables.is_on(switch)? {
            return Ok(None);
        }
        let mut names = HeaderNames::default();
        for (variable, name) in renames.into_iter().zip([&mut names.limit, &mut names.remaining, &mut names.reset]) {
            let checked = |text: &str| HeaderName::try_from(text).map(|_| text.to_owned());
            if let Some(stated) = self.variables.parsed(variable, checked)? {
                *name = stated;
            }
        }
        Ok(Some(names))
    }
}
