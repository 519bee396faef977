//! A refusal as the Connect protocol writes it, with Fermata's reason.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::Error;

pub struct Refusal(Status);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl Refusal {
    pub(super) fn body(&self) -> Value {
        let reason = self.0.get_details_error_info().map(|info| info.reason).unwrap_or_default();
        json!({ "code": self.code().0, "reason": reason, "message": self.0.message() })
    }

    /// Only the codes that Fermata uses.
    fn code(&self) -> (&'static str, StatusCode) {
        match self.0.code() {
            Code::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
            Code::FailedPrecondition => ("failed_precondition", StatusCode::BAD_REQUEST),
            Code::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
            Code::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
            Code::NotFound => ("not_found", StatusCode::NOT_FOUND),
            Code::Aborted => ("aborted", StatusCode::CONFLICT),
            Code::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
            Code::Unimplemented => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
            Code::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
            Code::DataLoss => ("data_loss", StatusCode::INTERNAL_SERVER_ERROR),
            _ => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.code().1, Json(self.body())).into_response();
        if self.0.code() == Code::Unauthenticated {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;

    #[test]
    fn every_reason_has_its_own_code() {
        for reason in Reason::ALL {
            let body = Refusal::from(reason.because("why")).body();
            let code = body["code"].as_str().unwrap().replace('_', "");
            assert_eq!(code, format!("{:?}", reason.code()).to_lowercase());
            assert_eq!((&body["reason"], &body["message"]), (&json!(reason.name()), &json!("why")));
        }
    }
}
