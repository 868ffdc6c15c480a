from alembic import context

from tsdar_server.db.access import Base  # by way of the module that adds the last tables to it

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
