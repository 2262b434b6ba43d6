"""What the app, the report and notebooks all show. Nothing here imports Streamlit or torch."""
