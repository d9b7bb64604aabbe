-- The service's role owns its database, and has no other right.
\set password `cat "$ROLE_PASSWORD_FILE"`
CREATE ROLE wardcast LOGIN PASSWORD :'password';
CREATE DATABASE wardcast OWNER wardcast;
REVOKE ALL ON DATABASE wardcast FROM PUBLIC;
