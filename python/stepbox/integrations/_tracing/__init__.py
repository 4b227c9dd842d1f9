"""What the Sentry and OpenTelemetry integrations share."""
